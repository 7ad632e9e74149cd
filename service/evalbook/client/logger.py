"""Logging from a training job, which server trouble must neither stop nor hold up."""

from __future__ import annotations

import os
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol

import orjson

from evalbook import settings
from evalbook.client.arguments import Extras, Labels, LogArguments, labels_of
from evalbook.client.parcels import BATCHES_A_WRITER, Parcel, end_mark
from evalbook.client.results import Run
from evalbook.client.send_or_spool import Outbox
from evalbook.client.spool import Spool
from evalbook.client.transport import Piece, Refused, Transport, Unreachable
from evalbook.protocol.frame import CONTENT_TYPE as FRAME_TYPE

if TYPE_CHECKING:
    from typing import Self, Unpack  # Python 3.10 lacks them.


class Packable(Protocol):
    """A batch of pairs that can write itself as a frame."""

    def pack(self, labels: Mapping[str, Any]) -> list[Piece]: ...


class Logger:
    """The part of the client that logs runs, and spools them when the server is in trouble."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        project: str | None = None,
        spool: str | os.PathLike[str] | None = None,
        strict: bool = False,
        timeout: float = 120,
    ) -> None:
        url = url or os.environ.get("EVALBOOK_URL") or f"http://127.0.0.1:{settings.PORT}"
        self.transport = Transport(url, token or os.environ.get("EVALBOOK_TOKEN"))
        self.project = project or os.environ.get("EVALBOOK_PROJECT") or None
        self.spool = (
            Path(spool or os.environ.get("EVALBOOK_SPOOL") or settings.data_folder() / "spool")
            .expanduser()
            .absolute()
        )
        self.strict = strict
        self.timeout = timeout

    def log(
        self,
        name: str,
        *,
        actual: Any,
        predicted: Any = None,
        strict: bool | None = None,
        **more: Unpack[LogArguments],
    ) -> Run:
        """When this returns, the run is on the server or durable in the spool folder."""
        from evalbook.client import arrays  # Late, so that commands start without NumPy.

        given: dict[str, Any] = dict(more)
        labels = labels_of(
            name, self.project, {key: given.pop(key) for key in Labels.__annotations__ if key in given}
        )
        if unknown := given.keys() - Extras.__annotations__.keys():
            raise TypeError(
                f"Unknown argument {min(unknown)!r}. Params go in `params`, and other columns in `features`."
            )
        frame = arrays.to_frame(actual, predicted, given, labels.get("missing") == "drop")
        arrays.check_whole_run(frame, labels.get("repeats") == "drop")
        return self.log_batches(labels, list(frame.batches()), strict)

    def log_batches(
        self,
        labels: dict[str, Any],
        batches: Sequence[Packable],
        strict: bool | None,
        each_sent: Callable[[], None] = lambda: None,
    ) -> Run:
        if len(batches) == 1:
            body = batches[0].pack(labels)
            parcel = Parcel(
                uuid.uuid4().hex,
                labels["name"],
                "POST",
                "/runs",
                FRAME_TYPE,
                None,
                body,
                labels.get("project"),
            )
            return _result(labels, self._outbox(strict).post(parcel))
        run = OpenRun(self._outbox(strict), labels)
        try:
            for batch in batches:
                run.add_packable(batch)
                each_sent()
            return run._finish(insist=False)  # One call waits for a stalled server only once.
        except Refused:
            run.discard()  # The caller logged one whole run, so no part of it may stay on the server.
            raise

    def open_run(
        self,
        name: str,
        *,
        key: str | None = None,
        rank: int = 0,
        world_size: int = 1,
        strict: bool | None = None,
        **labels: Unpack[Labels],
    ) -> OpenRun:
        """A run that takes batches. Processes that give one `key`, each with its `rank`, feed one run."""
        if unknown := labels.keys() - Labels.__annotations__.keys():
            raise TypeError(f"Unknown argument {min(unknown)!r}. Arrays go to `add`, and params in `params`.")
        if not 0 <= rank < world_size or (world_size > 1 and not key):
            raise ValueError(
                "Several processes need one `key` for this evaluation, and each a rank below world_size."
            )
        return OpenRun(
            self._outbox(strict), labels_of(name, self.project, dict(labels)), key, rank, world_size
        )

    def _outbox(self, strict: bool | None) -> Outbox:
        return Outbox(self.transport, self._spool(), self.strict if strict is None else strict, self.timeout)

    def _spool(self) -> Spool:
        return Spool(self.spool, self.transport.url)


def _result(labels: Mapping[str, Any], outcome: Mapping[str, Any]) -> Run:
    return Run(
        {"id": None, "name": labels["name"], "version": None, "metrics": {}, "undefined": {}, **outcome}
    )


class OpenRun:
    """Takes batches, and finishes the run when its `with` block ends. After an exception it stays open."""

    def __init__(
        self,
        outbox: Outbox,
        labels: dict[str, Any],
        key: str | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self._outbox = outbox
        self._opening = {**labels, "status": "open"}
        self._key = (
            uuid.uuid5(uuid.NAMESPACE_OID, f"{labels['name']}\0{key}").hex if key else uuid.uuid4().hex
        )
        self._rank, self._world_size = rank, world_size
        self._owner = os.getpid()
        self._sent = 0
        self._numbers: set[int] = set()
        self._failed = False
        self.result = _result(labels, {"status": "open"})

    def add(
        self, *, actual: Any, predicted: Any = None, batch: int | None = None, **extras: Unpack[Extras]
    ) -> None:
        """Rows are ordered by `batch`, by default the order of calls. A child process must give it."""
        from evalbook.client import arrays

        if unknown := extras.keys() - Extras.__annotations__.keys():
            raise TypeError(f"Unknown argument {min(unknown)!r}. Other columns go in `features`.")
        if batch is None and os.getpid() != self._owner:
            raise ValueError("In a child process, give each batch its own number: add(..., batch=n).")
        if batch is not None and not 0 <= batch < BATCHES_A_WRITER - 1:
            raise ValueError(f"`batch` must be from 0 to {BATCHES_A_WRITER - 2:,}.")
        parts = list(
            arrays.to_frame(actual, predicted, extras, self._opening.get("missing") == "drop").batches()
        )
        if batch is not None and len(parts) > 1:
            raise ValueError(
                f"A numbered batch of these columns holds at most {len(parts[0]):,} rows. Split it."
            )
        for part in parts:
            self.add_packable(part, batch)

    def add_packable(self, pairs: Packable, batch: int | None = None) -> None:
        if batch is None:
            with _numbering():
                batch, self._sent = self._sent, self._sent + 1
        number = self._rank * BATCHES_A_WRITER + int(batch)
        self._numbers.add(number)
        self._send("PUT", f"/batches/{number}", FRAME_TYPE, pairs.pack({}))

    def finish(self) -> Run:
        return self._finish(insist=True)

    def _finish(self, *, insist: bool) -> Run:
        if self._failed:
            raise Unreachable("A batch of this run was not stored, so it cannot be finished. Log it again.")
        # The batches are named, so that the server refuses to finish without one of them.
        request = {"require": sorted(self._numbers)}
        if self._world_size > 1:
            # Each writer ends with an empty batch. The finish that finds them all there succeeds.
            path = f"/batches/{end_mark(self._rank)}"
            self._send("PUT", path, "application/json", [b'{"pairs":{}}'], after=request["require"])
            request = {"require": [end_mark(rank) for rank in range(self._world_size)]}
        self.result = _result(
            self._opening,
            self._send("POST", "/finish", "application/json", [orjson.dumps(request)], insist=insist),
        )
        return self.result

    def discard(self) -> None:
        """Deletes what the server has of this run, as far as it can be reached."""
        self._outbox.sender.discard(self._key)

    def _send(
        self,
        method: str,
        path: str,
        content_type: str,
        body: Any,
        after: Sequence[int] = (),
        insist: bool = False,
    ) -> dict[str, Any]:
        parcel = Parcel(self._key, self._opening["name"], method, path, content_type, self._opening, body)
        parcel.project, parcel.after = self._opening.get("project"), after
        try:
            return self._outbox.post(parcel, insist=insist)
        except BaseException:
            if method == "PUT":  # A lost batch rules out finishing; a failed finish can be tried again.
                self._failed = True
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is None and os.getpid() == self._owner:
            self.finish()


_locks: dict[int, threading.Lock] = {}


def _numbering() -> threading.Lock:
    """The lock under which batches get their numbers.

    It is kept outside the run so that a run can be pickled. Each process has its own, because a fork may
    copy a lock while it is held.
    """
    return _locks.setdefault(os.getpid(), threading.Lock())


def log(
    name: str,
    *,
    actual: Any,
    predicted: Any = None,
    url: str | None = None,
    token: str | None = None,
    strict: bool = False,
    **more: Unpack[LogArguments],
) -> Run:
    """Logs a run. Wrong arguments raise at once; server trouble raises only if `strict`."""
    return Logger(url, token).log(name, actual=actual, predicted=predicted, strict=strict, **more)


def open_run(
    name: str,
    *,
    key: str | None = None,
    rank: int = 0,
    world_size: int = 1,
    url: str | None = None,
    token: str | None = None,
    strict: bool = False,
    **labels: Unpack[Labels],
) -> OpenRun:
    """Starts a run that takes batches from an evaluation loop. Use it in a `with` block."""
    return Logger(url, token).open_run(
        name, key=key, rank=rank, world_size=world_size, strict=strict, **labels
    )
