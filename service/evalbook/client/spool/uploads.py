"""An upload is one request that stores a run, a batch or a post. Each can safely be sent again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from evalbook.client.retries import RetryPolicy, await_finish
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
    """One request, for a run or a post. A run in batches has several, with the same key and `opening`.

    The names of the fields are stored in spool files.
    """

    key: str
    name: str
    method: str
    path: str  # For a run in batches, what follows /runs/{id}.
    content_type: str
    opening: dict[str, Any] | None = None  # For a run in batches, the labels that it is opened with.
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
    """Sends uploads. Each step can be repeated: a run has its idempotency key, and a batch its number."""

    def __init__(self, policy: RetryPolicy) -> None:
        self.policy = policy
        self._opened: dict[str, dict[str, Any]] = {}

    def send(self, upload: Upload, project: str | None = None) -> dict[str, Any]:
        """The server's reply. `project` applies to an upload that names none."""
        request = Request(
            upload.method, upload.path, body=upload.body, headers={"Content-Type": upload.content_type}
        )
        if upload.opening is None:
            request.headers["Idempotency-Key"] = upload.key
            request.query = {"project": None if upload.project else project} | upload.query
            return expect("id", self.policy.call(request))
        if upload.key not in self._opened:
            self._open(upload.key, ({"project": project} if project else {}) | upload.opening)
        run = self._opened[upload.key]
        request.path = f"/runs/{run['id']}{upload.path}"
        if upload.after:
            self._check_arrived(run["id"], upload.after)
        try:
            finishes = upload.path == "/finish"
            return expect("n", await_finish(self.policy, request) if finishes else self.policy.call(request))
        except Refused as refusal:
            if refusal.code == "batches_missing" and _awaits_other_writers(upload):
                return run  # The last of them finishes the run.
            if refusal.status == 409 and run["status"] == "finished":
                detail = f"{_KEY_USED} for {run['name']}@{run['version']}, which is finished. {_NEW_KEY}"
                raise refusal.reworded(detail) from None
            if refusal.code == "batch_conflict":
                advice = "If the run's `key` was used before, give a new one."
                raise refusal.reworded(f"{refusal.detail} {advice}") from None
            raise

    def _open(self, key: str, labels: dict[str, Any]) -> None:
        request = Request.json("POST", "/runs", labels)
        request.headers["Idempotency-Key"] = key
        try:
            self._opened[key] = expect("id", self.policy.call(request))
        except Refused as refusal:
            if refusal.code == "idempotency_conflict":
                raise refusal.reworded(f"{_KEY_USED} with other labels. {_NEW_KEY}") from None
            raise

    def discard(self, key: str) -> None:
        if (run := self._opened.get(key)) and run["status"] == "open":
            with suppress(Refused, Unreachable):
                self.policy.call(Request("DELETE", f"/runs/{run['id']}"))

    def _check_arrived(self, run: str, numbers: Sequence[int]) -> None:
        arrived = expect("numbers", self.policy.call(Request("GET", f"/runs/{run}/batches")))["numbers"]
        if absent := set(numbers) - set(arrived):
            raise Refused(
                409, "batches_missing", f"Batch {min(absent)} never reached the server. Log the run again."
            )


def _awaits_other_writers(finish: Upload) -> bool:
    return end_mark(0) in orjson.loads(b"".join(finish.body)).get("require", ())


def expect(field: str, document: Any) -> dict[str, Any]:
    """The reply, if it has `field`. A captive portal or another service may answer 200 to anything."""
    if not isinstance(document, dict) or field not in document:
        raise Unreachable("The server did not answer as evalbook does. Check the URL.")
    return document
