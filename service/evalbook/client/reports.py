"""Results that have a page: its address, and the page as a file or in a notebook."""

import html
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from evalbook.client.transport import EvalbookError, Request, Transport

PageOwner = TypeVar("PageOwner", bound="HasPage")

_NOTEBOOK_SECONDS = 10


class HasPage:
    """A result that has a web page. It remembers the server that it came from."""

    _server: str | None = None
    _transport: Transport | None = None
    _timeout: float = 120
    _asked: Mapping[str, Any] = {}  # The query parameters of the call that gave this result.

    def _page(self) -> tuple[str, Mapping[str, Any]] | None:
        """Returns the page's path and query, or None if the result is not on a server."""
        raise NotImplementedError

    def served_by(self: PageOwner, transport: Transport, timeout: float = 120, **query: Any) -> PageOwner:
        self._server, self._transport, self._timeout, self._asked = transport.url, transport, timeout, query
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the transport, since a pickle must not carry the token."""
        return vars(self) | {"_transport": None}

    @property
    def url(self) -> str | None:
        """The address of its page. None for a run that has not reached the server."""
        page = self._page()
        return self._server + Request("GET", *page, root="").target if page and self._server else None

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes its page as one HTML file, which opens with no server and no network."""
        path = Path(path)
        path.write_bytes(self._report(self._timeout))
        return path

    def _report(self, timeout: float) -> bytes:
        page = self._page()
        if not page:
            raise ValueError("The run is not on the server yet. Call sync(), and read it with `Client.run`.")
        if not self._transport:
            raise ValueError("A copy of a result has no connection. Ask a Client for it again.")
        request = Request("GET", page[0], {**page[1], "format": "html"})
        with self._transport.stream(request, timeout) as (_, blocks):
            return b"".join(blocks)

    def _framed(self) -> str:
        """Returns the report in a sandboxed iframe for a notebook, or empty text if it cannot be had."""
        try:
            report = html.escape(self._report(_NOTEBOOK_SECONDS).decode(), quote=False).replace('"', "&quot;")
        except (EvalbookError, ValueError):
            return ""
        style = "width:100%;height:760px;border:0"
        return f'<iframe title="Report" sandbox="allow-scripts" style="{style}" srcdoc="{report}"></iframe>'
