"""Verifies a whole store: every chunk against its hash, and every cached number against the pairs."""

import math
from collections.abc import Iterator

from sqlalchemy import text

from evalbook.errors import Damaged, NotFound, quoted
from evalbook.scoring import metrics
from evalbook.services import scores
from evalbook.services.columns import Columns
from evalbook.services.scope import Document
from evalbook.store import chunks, results, runs, values
from evalbook.store.database import Database
from evalbook.store.runs import RunRecord


def check(database: Database, *, repair: bool = False) -> Document:
    """Safe beside a running server. `repair` computes again whatever can be had from the pairs."""
    with database.read() as link:
        hashes, seqs = chunks.all_hashes(link), runs.all_seqs(link)
        problems = []
        if database.engine.name == "sqlite":
            problems += [
                f"SQLite: {line}" for (line,) in link.query(text("PRAGMA quick_check")) if line != "ok"
            ]
        if unused := chunks.count_unused(link):
            problems.append(f"{unused} chunks belong to no run")
        for hash in hashes:
            if chunks.read(link, hash) is None and (users := runs.by_seqs(link, chunks.users(link, hash))):
                problems.append(f"chunk {hash[:12]} is damaged; it is part of {', '.join(map(_name, users))}")
        cached, damaged = results.audit(link)
    repaired: list[str] = []
    if damaged:
        (repaired if repair else problems).append(f"{len(damaged)} cached results are damaged")
    for seq in seqs:
        with database.read() as link:
            run = runs.by_seq(link, seq)
        if run is None or run.status != "finished":
            continue
        try:
            for fault, mendable in list(_faults(database, run)):
                if repair and mendable:
                    scores.rescore(database, run)
                (repaired if repair and mendable else problems).append(f"{_name(run)}: {fault}")
        except NotFound:
            continue
        except Damaged as damage:
            problems.append(damage.detail)
    if repair:
        with database.write(exclusive=True) as link:
            results.clear(link)
    return {
        "runs": len(seqs),
        "chunks": len(hashes),
        "results": cached,
        "problems": problems,
        "repaired": repaired,
    }


def _name(run: RunRecord) -> str:
    return f"{quoted(run.reference)} in {quoted(run.project)}"


def _faults(database: Database, run: RunRecord) -> Iterator[tuple[str, bool]]:
    columns = Columns(database, run)
    if (scores.fingerprint(columns), columns.n) != (run.fingerprint, run.n):
        yield "the fingerprint does not match the pairs", False
    if run.scored_with == metrics.signature():
        stored, fresh = run.scores["metrics"], scores.stored_scores(columns)["metrics"]
        if wrong := [name for name in {*stored, *fresh} if not _close(stored.get(name), fresh.get(name))]:
            yield f"the stored {', '.join(sorted(wrong))} does not match the pairs", True
    with database.read() as link:
        indexed = values.agree(link, run.seq, run.project, run.scores["metrics"], run.labels)
        if not indexed and runs.by_seq(link, run.seq) == run:
            yield "the search index does not match the run", True


def _close(first: float | None, second: float | None) -> bool:
    """Sums differ in their last digits from one processor to another."""
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12 if abs(second) < 1e-12 else 0)
