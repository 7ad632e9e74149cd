"""The requests that make up a run, and how each is sent so that it can safely be sent again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from evalbook.client.retries import Line, await_finish
from evalbook.client.transport import Piece, Refused, Request, Unreachable

# Each process that feeds a run numbers its batches within a range of this size.
BATCHES_A_WRITER = 1_000_000

_POSTS = "actuals:"
_KEY_USED = "This `key` was used before,"
_NEW_KEY = "Give each evaluation a new key."


def posts_of(dataset: str) -> str:
    """The name under which a dataset's posts of actuals wait, and so keep their order."""
    return _POSTS + dataset


def end_mark(rank: int) -> int:
    """The number of the empty batch by which one of several writers says that it is done."""
    return (rank + 1) * BATCHES_A_WRITER - 1


@dataclass
class Upload:
    """One request, for a run or a post. A run in batches has several, with the same key and `opening`."""

    key: str
    name: str
    method: str
    path: str  # For a run in batches, what follows /runs/{id}.
    content_type: str
    opening: dict[str, Any] | None = None
    body: Sequence[Piece] = ()
    project: str | None = None  # As the job named it.
    token_id: str | None = None  # Empty if the job had no token. None if the spool does not say.
    after: Sequence[int] = ()  # The batches that the server must have before it gets this end mark.
    query: dict[str, Any] = field(default_factory=dict)

    @property
    def dataset(self) -> str | None:
        """The dataset of a post of actuals. None for a part of a run."""
        return self.name.removeprefix(_POSTS) if self.path == "/actuals" else None


class Sender:
    """Sends parcels. Each step can be repeated: a run has its idempotency key, and a batch its number."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self._opened: dict[str, dict[str, Any]] = {}

    def send(self, upload: Upload, project: str | None = None) -> dict[str, Any]:
        """`project` is for a parcel that names none, and goes with another token than it was logged with."""
        keyed = {"Idempotency-Key": upload.key}
        request = Request(
            upload.method, upload.path, body=upload.body, headers={"Content-Type": upload.content_type}
        )
        if upload.opening is None:
            request.headers |= keyed
            request.query = {"project": None if upload.project else project} | upload.query
            return expect("id", self.line.call(request))
        run = self._opened.get(upload.key)
        if run is None:
            opening = Request.json(
                "POST", "/runs", ({"project": project} if project else {}) | upload.opening
            )
            opening.headers |= keyed
            try:
                run = self._opened[upload.key] = expect("id", self.line.call(opening))
            except Refused as refusal:
                if refusal.code == "idempotency_conflict":
                    raise Refused(
                        refusal.status, refusal.code, f"{_KEY_USED} with other labels. {_NEW_KEY}"
                    ) from None
                raise
        request.path = f"/runs/{run['id']}{upload.path}"
        if upload.after:
            self._check_arrived(run["id"], upload.after)
        try:
            finishes = upload.path == "/finish"
            return expect("n", await_finish(self.line, request) if finishes else self.line.call(request))
        except Refused as refusal:
            if refusal.code == "batches_missing" and _awaits_other_writers(upload):
                return run  # The last of them finishes the run.
            if refusal.status == 409 and run["status"] == "finished":
                detail = f"{_KEY_USED} for {run['name']}@{run['version']}, which is finished. {_NEW_KEY}"
                raise Refused(refusal.status, refusal.code, detail) from None
            if refusal.code == "batch_conflict":
                detail = f"{refusal.detail} If the run's `key` was used before, give a new one."
                raise Refused(refusal.status, refusal.code, detail) from None
            raise

    def discard(self, key: str) -> None:
        if (run := self._opened.get(key)) and run["status"] == "open":
            with suppress(Refused, Unreachable):
                self.line.call(Request("DELETE", f"/runs/{run['id']}"))

    def _check_arrived(self, run: str, numbers: Sequence[int]) -> None:
        arrived = expect("numbers", self.line.call(Request("GET", f"/runs/{run}/batches")))["numbers"]
        if absent := set(numbers) - set(arrived):
            raise Refused(
                409, "batches_missing", f"Batch {min(absent)} never reached the server. Log the run again."
            )


def _awaits_other_writers(finish: Upload) -> bool:
    return end_mark(0) in orjson.loads(b"".join(finish.body)).get("require", ())


def expect(field: str, document: Any) -> dict[str, Any]:
    """A captive portal or another service may answer 200 to anything, and the run must not be let go."""
    if not isinstance(document, dict) or field not in document:
        raise Unreachable("The server did not answer as evalbook does. Check the URL.")
    return document
