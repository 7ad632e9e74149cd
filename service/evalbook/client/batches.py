"""A run that is logged in batches, by one process or several."""

from __future__ import annotations

import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import orjson

from evalbook.client.arguments import Extras, awaiting_actuals, check_arguments
from evalbook.client.results import Run
from evalbook.client.spool.outbox import Outbox
from evalbook.client.spool.uploads import BATCHES_A_WRITER, Upload, end_mark
from evalbook.client.transport import Piece, Unreachable
from evalbook.protocol.frame import CONTENT_TYPE as FRAME_TYPE

if TYPE_CHECKING:
    from typing import Self, Unpack  # Python 3.10 lacks them.

_JSON = "application/json"


class PairBatch(Protocol):
    """A batch of pairs that can write itself as a frame."""

    def pack(self, labels: Mapping[str, Any]) -> list[Piece]: ...


def run_result(labels: Mapping[str, Any], outcome: Mapping[str, Any]) -> Run:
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
        self.result = run_result(labels, {"status": "open"})

    def add(
        self, *, actual: Any = None, predicted: Any = None, batch: int | None = None, **extras: Unpack[Extras]
    ) -> None:
        """Rows are ordered by `batch`, by default the order of calls. A child process must give it."""
        from evalbook.client.inputs import arrays

        check_arguments(extras, Extras, "Other columns go in `features`.")
        if batch is None and os.getpid() != self._owner:
            raise ValueError("In a child process, give each batch its own number: add(..., batch=n).")
        if batch is not None and not 0 <= batch < BATCHES_A_WRITER - 1:
            raise ValueError(f"`batch` must be from 0 to {BATCHES_A_WRITER - 2:,}.")
        parts = list(arrays.to_frame(actual, predicted, extras, self._opening).batches())
        if batch is not None and len(parts) > 1:
            raise ValueError(
                f"A numbered batch of these columns holds at most {len(parts[0]):,} rows. Split it."
            )
        self._settle_actuals(given=actual is not None)
        for part in parts:
            self.add_batch(part, batch)

    def _settle_actuals(self, given: bool) -> None:
        """The first batch says whether the actuals come later, unless `open_run` has said so."""
        if given or "actuals" in self._opening:
            return
        with _numbering():
            if self._world_size > 1 or os.getpid() != self._owner:
                raise TypeError(
                    "Give `actual`. If the actuals come later, every process must know before its first"
                    " batch: pass actuals='dataset' to `open_run`."
                )
            if "actuals" not in self._opening and (self._sent or self._numbers):
                raise TypeError(
                    "Give `actual`, as the earlier batches did, or pass actuals='dataset' to `open_run`."
                )
            self._opening = awaiting_actuals(self._opening)

    def add_batch(self, pairs: PairBatch, batch: int | None = None) -> None:
        if batch is None:
            with _numbering():
                batch, self._sent = self._sent, self._sent + 1
        number = self._rank * BATCHES_A_WRITER + int(batch)
        self._numbers.add(number)
        self._put(number, FRAME_TYPE, pairs.pack({}))

    def finish(self) -> Run:
        return self._finish(force=True)

    def _finish(self, *, force: bool) -> Run:
        if self._failed:
            raise Unreachable("A batch of this run was not stored, so it cannot be finished. Log it again.")
        # The batches are named, so that the server refuses to finish without one of them.
        request = {"require": sorted(self._numbers)}
        if self._world_size > 1:
            # Each writer ends with an empty batch. The finish that finds them all there succeeds.
            self._put(end_mark(self._rank), _JSON, [b'{"pairs":{}}'], after=request["require"])
            request = {"require": [end_mark(rank) for rank in range(self._world_size)]}
        finish = self._upload("POST", "/finish", _JSON, [orjson.dumps(request)])
        outcome = self._outbox.post(finish, force=force)
        self.result = run_result(self._opening, outcome).served_by(self._outbox.transport)
        return self.result

    def discard(self) -> None:
        """Deletes what the server has of this run, as far as it can be reached."""
        self._outbox.sender.discard(self._key)

    def _put(self, number: int, content_type: str, body: list[Piece], after: Sequence[int] = ()) -> None:
        upload = self._upload("PUT", f"/batches/{number}", content_type, body)
        upload.after = after
        try:
            self._outbox.post(upload)
        except BaseException:
            self._failed = True  # A lost batch rules out finishing; a failed finish can be tried again.
            raise

    def _upload(self, method: str, path: str, content_type: str, body: list[Piece]) -> Upload:
        name, project = self._opening["name"], self._opening.get("project")
        return Upload(self._key, name, method, path, content_type, self._opening, body, project)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and os.getpid() == self._owner:
            self.finish()


_locks: dict[int, threading.Lock] = {}


def _numbering() -> threading.Lock:
    """The lock under which batches get their numbers.

    It is kept outside the run so that a run can be pickled. Each process has its own, because a fork may
    copy a lock while it is held.
    """
    return _locks.setdefault(os.getpid(), threading.Lock())
