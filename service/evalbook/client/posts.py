"""Posting actuals from a job, which server trouble must neither stop nor hold up."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from evalbook.client.arguments import PostArguments, check_arguments, check_labels
from evalbook.client.logger import Logger
from evalbook.client.monitor_results import Post
from evalbook.client.retries import WaitAndRetry
from evalbook.client.spool.backlog import Backlog
from evalbook.client.spool.uploads import Sender, Upload, posts_of
from evalbook.client.transport import EvalbookError, Piece, Refused, Request
from evalbook.protocol import limits, progress
from evalbook.protocol.frame import CONTENT_TYPE as FRAME_TYPE

if TYPE_CHECKING:
    from typing import Unpack  # Python 3.10 lacks it.

    from evalbook.client.inputs.frames import Frame

_ROW_COUNTS = ("added", "changed", "unchanged", "unmatched")


class Poster(Logger):
    """The part of the client that posts actuals, and spools them when the server is in trouble."""

    def actuals(
        self,
        dataset: str,
        *,
        id: Any,
        actual: Any,
        output: Any = None,
        on: str | Sequence[str] | None = None,
        correct: bool = False,
        dry_run: bool = False,
        key: str | None = None,
        strict: bool | None = None,
        **more: Unpack[PostArguments],
    ) -> Post:
        """When this returns, the post is on the server or in the spool. A dry run is never spooled."""
        from evalbook.client.inputs import arrays  # Late, so that commands start without NumPy.

        check_arguments(more, PostArguments, "Every column to match on goes in `id`.")
        query: dict[str, Any] = {name: value for name, value in more.items() if value is not None}
        check_labels(query | {"dataset": dataset} | ({} if key is None else {"key": key}))
        if not dataset:
            raise ValueError("`dataset` is empty. Give the dataset that the runs were logged on.")
        if not {correct, dry_run} <= {True, False}:  # The text "false" must not overwrite anything.
            raise TypeError("`correct` and `dry_run` must be True or False.")
        on = [on] if isinstance(on, str) else list(on or ())
        if len(on) == 1 and not arrays.has_named_columns(id):
            id = {on[0]: id}
        frame = arrays.actuals_frame(actual, {"id": id, "output": output}, query.get("missing") == "drop")
        if absent := [name for name in on if name not in frame.columns]:
            raise ValueError(
                f"`on` names {absent[0]!r}. Give `id` as a dict or a data frame with that column."
            )
        if on and (outputs := frame.roles.get("output")) and outputs not in on:
            on.append(outputs)
        if query.get("missing") != "drop":  # Otherwise the server must first leave out the gaps.
            arrays.check_whole_run(frame, drop_repeats=True)
        bodies = list(_bodies(frame))
        if correct and len(bodies) > 1:
            raise ValueError(
                f"A correction is one request, and these {len(frame):,} rows need {len(bodies)}. Post only"
                " the rows that changed."
            )
        query |= {"on": on, "correct": correct, "dry_run": dry_run}
        return self.post_bodies(dataset, query, FRAME_TYPE, bodies, key, strict)

    def post_bodies(
        self,
        dataset: str,
        query: dict[str, Any],
        content_type: str,
        bodies: Sequence[Sequence[Piece]],
        key: str | None = None,
        strict: bool | None = None,
    ) -> Post:
        """Each body is a post of its own. If one is refused, those before it are undone."""
        name, project = posts_of(dataset), query.get("project") or self.project
        query = query | {"dataset": dataset, "project": project}
        query = {each: value for each, value in query.items() if value not in (None, False, [])}
        key = key or uuid.uuid4().hex
        keys = [uuid.uuid5(uuid.NAMESPACE_OID, f"{name}\0{key}\0{part}").hex for part in range(len(bodies))]
        uploads = [
            Upload(own, name, "POST", "/actuals", content_type, None, body, project, query=query)
            for own, body in zip(keys, bodies, strict=True)
        ]
        if query.get("dry_run"):
            self._backlog().warn_of_posts([dataset], project)
            sender = Sender(WaitAndRetry(self.transport, self.timeout))
            return _summed(dataset, [sender.send(upload) | {"status": "dry_run"} for upload in uploads])
        outbox, replies = self._outbox(strict), []
        try:
            with progress.shown(f"Posting actuals for {dataset}"):
                for upload in uploads:
                    replies.append({"status": "stored"} | outbox.post(upload))
                    if replies[-1]["status"] == "refused":
                        self._undo(replies, project)
                        break
        except Refused:
            self._undo(replies, project)
            raise
        return _summed(dataset, replies)

    def _undo(self, replies: list[dict[str, Any]], project: str | None) -> None:
        with suppress(EvalbookError):  # Only the latest can be undone, and another job may have posted since.
            for reply in reversed(replies):
                if reply.get("id"):
                    request = Request("DELETE", f"/actuals/{reply['id']}", {"project": project})
                    self.transport.call(request, self.timeout)

    def _backlog(self) -> Backlog:
        return Backlog(self._spool(), WaitAndRetry(self.transport, self.timeout))


def _bodies(frame: Frame) -> Iterator[list[Piece]]:
    """One body, which the server stores whole or not at all, unless that would be past a limit."""
    body = frame.pack({})
    fits = (
        len(body[0]) <= limits.JSON_BYTES.most
        and sum(map(len, body)) <= limits.BODY_BYTES.most
        and len(frame) * len(frame.columns) <= limits.REQUEST_CELLS.most
    )
    if fits or len(frame) == 1:
        yield body
        return
    yield from _bodies(frame[: len(frame) // 2])
    yield from _bodies(frame[len(frame) // 2 :])


def _summed(dataset: str, replies: list[dict[str, Any]]) -> Post:
    """Nothing overtakes a part that waits, so the last part's status is that of the whole."""
    post = Post({"id": None, "dataset": dataset, **replies[-1]})
    if len(replies) > 1 and "added" in post:
        post |= {name: sum(reply[name] for reply in replies) for name in _ROW_COUNTS}
        # A run may have rows in several parts, so only the least that changed is known.
        post |= {"runs": max(reply["runs"] for reply in replies), "parts": [reply["id"] for reply in replies]}
    return post


def actuals(
    dataset: str,
    *,
    id: Any,
    actual: Any,
    output: Any = None,
    on: str | Sequence[str] | None = None,
    correct: bool = False,
    dry_run: bool = False,
    key: str | None = None,
    url: str | None = None,
    token: str | None = None,
    strict: bool = False,
    **more: Unpack[PostArguments],
) -> Post:
    """Posts a dataset's actuals. Wrong arguments raise at once; server trouble raises only if `strict`."""
    return Poster(url, token, strict=strict).actuals(
        dataset, id=id, actual=actual, output=output, on=on, correct=correct, dry_run=dry_run, key=key, **more
    )
