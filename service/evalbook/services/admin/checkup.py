"""Verifies a whole store: every chunk against its hash, and every stored number against the pairs."""

import math
from dataclasses import dataclass, field

from sqlalchemy import Connection, text

from evalbook.domain.run import Run
from evalbook.errors import Damaged, NotFound, Unavailable, quoted
from evalbook.metrics import registry
from evalbook.metrics.registry import BUILT_IN
from evalbook.protocol import progress
from evalbook.services import definitions
from evalbook.services.actuals import index
from evalbook.services.inspect.scores import stored_scores
from evalbook.services.models import overlaps
from evalbook.services.runs import rescoring
from evalbook.services.runs.row_identity import fingerprint
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import chunks, object_store, posts, pruned, results, revisions, row_index, runs
from evalbook.store.chunk_stores import Withheld
from evalbook.store.database import Database
from evalbook.store.search import values


@dataclass
class Checkup:
    """How much was checked, and what was found."""

    runs: int
    chunks: int
    results: int
    problems: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)


@progress.shown("Checking")
def check(database: Database, *, repair: bool = False) -> Checkup:
    """Safe beside a running server. `repair` computes again whatever can be had from the pairs."""
    marked = repair and object_store.mend_marker(database)
    with database.read() as connection:
        hashes, seqs = chunks.all_hashes(connection), runs.all_seqs(connection)
    broken = _damaged_chunks(database, hashes)
    with database.read() as connection:
        lost = _post_problems(connection, broken) + pruned.problems(connection)
        cached, damaged = results.audit(connection)
        report = Checkup(len(seqs), len(hashes), cached, _storage_problems(connection, broken) + lost)
    if marked:
        report.repaired.append("the object store's marker was missing")
    mendable = report.repaired if repair else report.problems
    if damaged:
        mendable.append(f"{len(damaged)} cached results are damaged")
    with progress.shown("Metrics", len(seqs), "runs") as work:
        for seq in work.each(seqs):
            with database.read() as connection:
                run = runs.by_seq(connection, seq)
            if run is None or run.status != "finished":
                continue
            try:
                columns = StoredColumns(database, run)
                if not _has_its_rows(database, run):
                    report.problems.append(f"{_name(run)}: the fingerprint does not match the pairs")
                report.problems += _revision_problems(database, run)
                faults = _wrong_numbers(database, run, columns)
                if faults and repair:
                    rescoring.rescore(database, run)
                if not overlaps.audit(database, run, repair=repair):
                    faults.append("the record of its replaced rows does not match the pairs")
                mendable += [f"{_name(run)}: {fault}" for fault in faults]
            except NotFound:
                continue
            except Damaged as damage:
                report.problems.append(damage.detail)
    mendable += _index_problems(database, repair)
    if repair:
        with database.write() as session:
            results.clear(session)
    return report


def _damaged_chunks(database: Database, hashes: list[str]) -> set[str]:
    try:
        # Twice, since a chunk may have been freed and logged again while the others were read.
        return chunks.damaged(database, sorted(chunks.damaged(database, hashes)))
    except Withheld as refusal:
        with database.read() as connection:
            users = runs.by_seqs(connection, chunks.users(connection, refusal.hash)[:1])
        fix = "".join(f" If it is always this chunk, log the pairs of {_name(run)} again." for run in users)
        raise Unavailable(refusal.code, refusal.detail + fix) from refusal


def _storage_problems(connection: Connection, broken: set[str]) -> list[str]:
    problems = []
    if connection.dialect.name == "sqlite":
        lines = connection.scalars(text("PRAGMA quick_check"))
        problems += [f"SQLite: {line}" for line in lines if line != "ok"]
    if forgotten := chunks.forgotten(connection):
        problems.append(f"{len(forgotten)} chunks belong to no run")
    for hash in sorted(broken):
        if users := runs.by_seqs(connection, chunks.users(connection, hash)):
            problems.append(f"chunk {hash[:12]} is damaged; it is part of {', '.join(map(_name, users))}")
    return problems


def _post_problems(connection: Connection, broken: set[str]) -> list[str]:
    return [
        f"post {post.id} of actuals to {quoted(post.dataset)} in {quoted(post.project)} is damaged"
        for post, layout in posts.every(connection)
        if (layout.hashes() & broken or not chunks.are_known(connection, layout.hashes()))
        and posts.by_id(connection, post.id or "")  # One that has just been undone is no fault.
    ]


def _index_problems(database: Database, repair: bool) -> list[str]:
    scopes = row_index.damaged(database)
    problems = []
    for dataset in index.damaged(database, scopes):
        problems.append(
            f"the index of the ids of {quoted(dataset.name)} in {quoted(dataset.project)} is damaged"
        )
        if repair:
            with posts.transaction(database, dataset) as session:
                index.rebuild(session, dataset)
    if of_names := [scope for scope in scopes if not index.is_of_dataset(scope)]:
        problems.append("the index that finds the rows which a run replaces is damaged")
    for scope in of_names if repair else ():
        with database.write() as session:
            row_index.clear(session, scope)  # The next run that needs it fills it again.
    return problems


def _has_its_rows(database: Database, run: Run) -> bool:
    columns, whole = StoredColumns(database, run), StoredColumns.with_pending(database, run)
    pending = whole.count_pending()
    if (whole.n - pending, pending, columns.pending) != (run.n, run.pending, run.pending):
        return False
    return fingerprint(columns if run.n else whole) == run.fingerprint


def _revision_problems(database: Database, run: Run) -> list[str]:
    with database.read() as connection:
        earlier = revisions.earlier(connection, run)
    return [
        f"{_name(run)}: revision {old.revision} does not match its pairs"
        for old in earlier
        if not _has_its_rows(database, old) or _wrong_metrics(database, old, StoredColumns(database, old))
    ]


def _wrong_metrics(database: Database, run: Run, columns: StoredColumns) -> list[str]:
    signature, *stamps = (run.scored_with or "").split(" ")
    if signature != registry.signature():
        return []
    # Values under a definition that has since changed are about to be replaced.
    own = [
        each for each in definitions.latest(database, run.project).own if definitions.stamp(each) in stamps
    ]
    fresh = stored_scores(columns, BUILT_IN.including(own)).scores.metrics
    stored = run.scores.metrics
    if len(own) < len(stamps):
        stored = {name: stored.get(name) for name in fresh}
    return sorted(name for name in {*stored, *fresh} if not _close(stored.get(name), fresh.get(name)))


def _wrong_numbers(database: Database, run: Run, columns: StoredColumns) -> list[str]:
    faults = []
    if wrong := _wrong_metrics(database, run, columns):
        faults.append(f"the stored {', '.join(wrong)} does not match the pairs")
    with database.read() as connection:
        # A run that has been edited since it was read is no fault.
        if not values.agree(connection, run) and runs.by_seq(connection, run.seq) == run:
            faults.append("the search index does not match the run")
    return faults


def _name(run: Run) -> str:
    return f"{quoted(run.reference)} in {quoted(run.project)}"


def _close(first: float | None, second: float | None) -> bool:
    """Sums differ in their last digits from one processor to another."""
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12 if abs(second) < 1e-12 else 0)
