"""Works on files with no server, by running the application in this process on a temporary store."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flask import Flask

from evalbook.cli import pair_files
from evalbook.client import Client
from evalbook.client.results import Run
from evalbook.client.transport import Reply, Request, Transport
from evalbook.server.app import create_app
from evalbook.store.schema import create_temporary


class _InProcess(Transport):
    """A transport that calls the application directly, with no socket."""

    def __init__(self, app: Flask) -> None:
        super().__init__("http://localhost", None)
        self._client = app.test_client()

    def _exchange(self, request: Request, timeout: float) -> Reply:
        response = self._client.open(
            request.target,
            method=request.method,
            data=b"".join(request.body),
            headers=request.headers,
            buffered=True,
        )
        return response.status_code, dict(response.headers), iter([response.data])


@contextmanager
def logged(
    paths: Sequence[str], reading: Mapping[str, Any], predicted: Sequence[str]
) -> Iterator[tuple[Client, list[Run]]]:
    """Logs the files to a temporary store, and yields its client and their runs.

    Two files may each have a `predicted` of their own, and one file may have two.
    """
    os.environ.pop("EVALBOOK_CHUNKS", None)  # It is for the server's store, and not for a temporary one.
    with tempfile.TemporaryDirectory(prefix="evalbook-") as folder:
        store = Path(folder, "evalbook.db")
        create_temporary(store)
        app = create_app(str(store), prefix="", tokenless=True)
        client = Client("localhost", project="files", spool=folder, strict=True)
        client.transport = _InProcess(app)
        names = [pair_files.stem(path) for path in paths]
        if len(set(names)) != len(set(paths)):  # Files of one name are told apart by their folders.
            names = [path[-100:] for path in paths]
        runs = []
        try:
            for index, (path, name) in enumerate(zip(paths, names, strict=True)):
                own = predicted[index : index + 1] if len(predicted) == len(paths) > 1 else predicted
                for table in pair_files.read(path, reading, own):
                    title = table.roles.predicted if len(set(paths)) == 1 and len(predicted) > 1 else name
                    file = path if len(set(paths)) > 1 else None
                    runs.append(pair_files.log_table(client, {"name": title}, table, file=file))
            yield client, runs
        finally:
            app.extensions["database"].close()
