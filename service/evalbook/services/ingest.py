"""Logging a run in one request."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from evalbook import times
from evalbook.errors import Conflict, Invalid, quoted
from evalbook.formats import kinds
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.scoring import metrics
from evalbook.services import cache, scores
from evalbook.services.columns import CHUNK_ROWS, Columns, Layout, Uploaded
from evalbook.services.documents import run_document
from evalbook.services.labels import new_run
from evalbook.services.scope import Document, Scope
from evalbook.services.threads import alongside
from evalbook.store import chunks, results, runs
from evalbook.store.database import Link
from evalbook.store.results import Entry
from evalbook.store.runs import RunRecord
from evalbook.tables import roles
from evalbook.tables.table import no_pairs, prepare


@dataclass(frozen=True)
class Origin:
    """Where a new run comes from, so that a retry or a repeated import stores nothing twice."""

    key: str | None = None
    restore: Mapping[str, Any] | None = None


def log_run(
    scope: Scope, labels: Mapping[str, Any], sheet: Sheet, options: ReadOptions, origin: Origin
) -> Document:
    table = prepare(sheet, options)
    if not len(table.frame):
        raise no_pairs(table.dropped)
    run = new_run(scope.project, labels)
    run.labels["columns"] = table.roles.named()
    run.dropped += table.dropped
    if options.line:
        run.labels["line"] = options.line
    columns = Uploaded(run, table.frame)
    with scoring(scope, columns) as remembered:
        layout, blobs = columns.chunks
        with scope.database.read() as link:
            sound = chunks.sound(link, blobs) if columns.n > CHUNK_ROWS else set()
    with scope.database.write() as link:
        earlier = register(link, scope, run, origin, [labels, run.labels, run.dropped, layout], layout)
        if earlier is None:
            chunks.add(link, run.seq, blobs, sound)
            remember(link, run, remembered)
    document = run_document(scores.current(scope.database, earlier) if earlier else run)
    return document | {"notes": table.notes} if table.notes else document


@contextmanager
def scoring(scope: Scope, columns: Columns) -> Iterator[str | None]:
    """Fills in the run's fingerprint and metrics, while the block does other work.

    Gives the key of a large test set that has not been seen before.
    """
    run, found = columns.run, columns.roles
    scored = alongside(columns.n, lambda: scores.stored_scores(columns))
    key, known = None, {}
    if columns.n > CHUNK_ROWS:
        key = cache.digest(
            ["test set", columns.content([found.actual, found.weight, found.output, *found.key])]
        )
        with scope.database.read() as link:
            known = results.get(link, [key])
    run.fingerprint = known[key].decode() if key in known else scores.fingerprint(columns)
    yield None if known else key
    run.scores = scored()
    run.n, run.status, run.scored_with = columns.n, "finished", metrics.signature()


def remember(link: Link, run: RunRecord, key: str | None) -> None:
    """So that the next model on this test set need not check its ids or take its fingerprint again."""
    if key and run.fingerprint:
        results.put(link, [Entry(key, run.seq, run.seq, run.fingerprint.encode())])


def register(
    link: Link, scope: Scope, run: RunRecord, origin: Origin, content: Any, layout: Layout | None
) -> RunRecord | None:
    """Stores a new run, or gives the one that an earlier copy of the request stored."""
    if origin.restore and (earlier := _restore(link, scope, run, origin.restore)):
        return earlier
    if origin.key:
        digest = cache.digest(content)
        if first_use := runs.claim_key(link, run.project, origin.key, digest, run.id):
            return _replay(link, scope, origin.key, digest, *first_use)
    if not run.version:
        run.version = runs.next_version(link, run.project, run.name)
    runs.add(link, run, layout)
    return None


def _replay(link: Link, scope: Scope, key: str, digest: str, first_digest: str, run_id: str) -> RunRecord:
    if digest != first_digest:
        raise Conflict(
            "idempotency_conflict",
            f"Idempotency-Key {quoted(key)} was first used with other content. Use a new key for a new run.",
        )
    earlier = runs.by_id(link, run_id)
    if earlier is None or not scope.sees(earlier.project):
        raise Conflict(
            "run_deleted",
            f"The run logged with Idempotency-Key {quoted(key)} is no longer here. Use a new key to log it"
            " again.",
        )
    return earlier


def _restore(link: Link, scope: Scope, run: RunRecord, original: Mapping[str, Any]) -> RunRecord | None:
    """Gives the run its exported id, version and times, as far as they are free."""
    derived = cache.digest([original["id"], run.project])
    holders = {id: runs.by_id(link, id) for id in (original["id"], derived)}
    for holder in holders.values():
        if holder and holder.project == run.project:
            return holder
    # Whether an id is taken says something about other projects, so a confined caller never finds out.
    free = [id for id, holder in holders.items() if not holder and not (scope.confined and id != derived)]
    run.id = free[0] if free else run.id
    run.created_at = times.microseconds(original["created_at"])
    if original.get("line"):
        run.labels["line"] = original["line"]
    runs.reserve_version(link, run.project, run.name, original["version"])
    if runs.by_version(link, run.project, run.name, original["version"]) is None:
        run.version = original["version"]
    return None


def preview(sheet: Sheet, options: ReadOptions) -> Document:
    """What logging this table would take from it, with the problem if it would be refused."""
    cells = {c.name: kinds.normalise(c) for c in sheet.frame.head(5) if not c.dtype.is_nested()}
    document: Document = {
        "names": sheet.frame.columns,
        "n": len(sheet.frame),
        "dropped": 0,
        "columns": roles.guess(sheet.frame.columns, options.columns),
        "problem": None,
    }
    try:
        table = prepare(sheet, options)
        document |= {"n": len(table.frame), "dropped": table.dropped, "columns": table.roles.named()}
        cells = table.frame.head(5).to_dict()
    except Invalid as problem:
        document["problem"] = problem.detail
    rows = zip(*(column.cast(str) for column in cells.values()), strict=True)
    return document | {"rows": [dict(zip(cells, row, strict=True)) for row in rows], "notes": sheet.notes}
