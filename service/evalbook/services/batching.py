"""Runs that arrive in numbered batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import polars as pl

from evalbook.errors import Conflict, Damaged, Invalid, listed, quoted
from evalbook.formats import kinds
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.protocol import limits
from evalbook.services import cache, ingest, references, scores
from evalbook.services.admission import admitted
from evalbook.services.columns import CHUNK_ROWS, Columns, Layout, cut
from evalbook.services.documents import run_document
from evalbook.services.ingest import Origin
from evalbook.services.labels import new_run
from evalbook.services.scope import Document, Scope
from evalbook.store import batches, chunks, runs
from evalbook.store.database import Link
from evalbook.store.runs import RunRecord
from evalbook.tables.table import Table, no_pairs, prepare
from evalbook.times import now


def open_run(scope: Scope, labels: Mapping[str, Any], options: ReadOptions, origin: Origin) -> Document:
    run = new_run(scope.project, labels)
    run.labels["columns"] = {role: columns for role, columns in options.columns.items() if columns}
    run.labels["options"] = asdict(options)
    run.labels["intake"] = {"names": None, "batches": 0, "at": None, "readings": {}}
    if options.line:
        run.labels["line"] = options.line
    # Processes that open one run under one key start at different times.
    content = [{name: value for name, value in labels.items() if name != "evaluated_at"}, run.labels]
    with scope.database.write() as link:
        earlier = ingest.register(link, scope, run, origin, content, None)
    return run_document(scores.current(scope.database, earlier or run))


def batch_options(run: RunRecord, given: Mapping[str, Any]) -> ReadOptions:
    """What was said when the run was opened holds for every batch that does not say otherwise."""
    opened = run.labels.get("options", {})
    return ReadOptions(
        **{**opened, **given, "columns": {**opened.get("columns", {}), **given.get("columns", {})}}
    )


def add_batch(
    scope: Scope, run: RunRecord, number: int, sheet: Sheet | None, options: ReadOptions
) -> Document:
    """Without a sheet the batch is empty: a writer's way to say that it has no more."""
    table = prepare(sheet, options) if sheet else None
    layout, blobs = cut(table.frame if table else pl.DataFrame())
    dropped = table.dropped if table else 0
    digest = cache.digest([layout, dropped])
    with scope.database.write() as link:
        run = references.still_there(runs.locked(link, run.seq))
        if (known := batches.digest(link, run.seq, number)) not in (None, digest):
            raise Conflict(
                "batch_conflict",
                f"Batch {number} is stored with other content. Give each batch its own number.",
            )
        if known is None:
            _admit(run, table)
            chunks.add(link, run.seq, blobs)
            batches.add(link, run.seq, number, digest, layout)
            runs.save(link, run, reindex=False)
    notes = {"notes": table.notes} if table and table.notes else {}
    return {"run": run.id, "number": number, "n": layout["rows"], "dropped": dropped, **notes}


def _admit(run: RunRecord, table: Table | None) -> None:
    if run.status != "open":
        raise Conflict(
            "run_finished", f"{quoted(run.reference)} is finished, so its pairs are fixed. Log a new run."
        )
    intake = run.labels["intake"]
    intake.update(batches=intake["batches"] + 1, at=now())
    limits.BATCHES.enforce(intake["batches"], "batches", "Send larger ones.")
    if table is None:
        return
    names, roles = sorted(table.frame.columns), table.roles.named()
    if intake["names"] not in (None, names):
        raise Invalid(
            "batch_mismatch",
            "This batch differs from the earlier ones in the columns"
            f" {listed(sorted({*names} ^ {*intake['names']}))}. Send the same columns in every batch.",
        )
    if intake["names"] and roles != run.labels["columns"]:
        raise Invalid(
            "batch_mismatch",
            "This batch gives its columns other roles than the earlier ones. Name the roles when you open"
            " the run.",
        )
    for subject, reading in table.readings.items():
        if (earlier := intake["readings"].setdefault(subject, reading)) != reading:
            raise Invalid(
                "batch_mismatch",
                f"This batch has {subject} as {reading}, and earlier ones as {earlier}. Write all batches one"
                " way, and give the option `decimal` when you open the run.",
            )
    intake["names"], run.labels["columns"] = names, roles
    run.n += len(table.frame)
    run.dropped += table.dropped
    limits.RUN_ROWS.enforce(run.n, "rows", "Log a sample, or several runs.")


def finish(scope: Scope, reference: str, count: int | None = None, required: Sequence[int] = ()) -> Document:
    run = references.resolve(scope, reference)
    with scope.database.read() as link:
        numbers = batches.numbers(link, run.seq)
    if numbers or run.status == "open":
        _check_complete(numbers, count, required)
    if run.status == "open":
        try:
            with admitted(run.n):
                _assemble(scope, run, numbers)
        except (Damaged, _Overtaken):
            # Another request may have finished the run, and freed the batches' chunks.
            if references.resolve(scope, run.id).status == "open":
                raise
    return run_document(scores.current(scope.database, references.resolve(scope, run.id)))


class _Overtaken(Conflict):
    def __init__(self) -> None:
        super().__init__(
            "batch_arrived", "A batch arrived while the run was being finished. Finish it again."
        )


def _check_complete(numbers: set[int], count: int | None, required: Sequence[int]) -> None:
    absent = list(islice((n for n in (*required, *range(count or 0)) if n not in numbers), 13))
    if absent:
        shown = ", ".join(map(str, absent[:12])) + (" and more" if len(absent) > 12 else "")
        raise Conflict(
            "batches_missing", f"These batches have not arrived: {shown}. Send them, then finish again."
        )
    if count is not None and len(numbers) > count:
        raise Conflict(
            "batches_extra",
            f"The run has {len(numbers):,} batches, not {count:,}, up to number {max(numbers)}. Correct"
            " `batches`.",
        )


def _assemble(scope: Scope, run: RunRecord, numbers: set[int]) -> None:
    """Cuts the batches into the chunks that one request would have given, so that runs share them."""
    with scope.database.read() as link:
        layouts = batches.layouts(link, run.seq)
        run = runs.by_seq(link, run.seq) or run
    if set(layouts) != numbers:
        raise _Overtaken
    sources = [Columns(scope.database, run, layout) for layout in layouts.values() if layout["rows"]]
    if not sources:
        raise no_pairs(run.dropped)
    wide = {name: kinds.widest(source.kind(name) for source in sources) for name in sources[0].names}
    layout: Layout = {
        "rows": sum(source.n for source in sources),
        "columns": {
            name: {"kind": kind, "chunks": _recut(scope, run, sources, name, kind)}
            for name, kind in wide.items()
        },
    }
    with ingest.scoring(scope, Columns(scope.database, run, layout)) as remembered:
        kept = {hash for column in layout["columns"].values() for hash in column["chunks"]}
    with scope.database.write(exclusive=True) as link:
        latest = _still_open(link, run)
        if batches.numbers(link, run.seq) != numbers:
            raise _Overtaken
        del latest.labels["intake"]
        scored = {name: getattr(run, name) for name in ("status", "fingerprint", "scores", "scored_with")}
        runs.save(link, replace(latest, **scored), layout=layout)
        batches.forget_layouts(link, run.seq)
        chunks.release(link, run.seq, keep=kept)
        ingest.remember(link, run, remembered)


def _still_open(link: Link, run: RunRecord) -> RunRecord:
    latest = references.still_there(runs.locked(link, run.seq))
    if latest.status != "open":
        raise _Overtaken
    return latest


def _recut(scope: Scope, run: RunRecord, sources: Sequence[Columns], name: str, kind: str) -> list[str]:
    if all(s.kind(name) == kind for s in sources) and not any(s.n % CHUNK_ROWS for s in sources[:-1]):
        return [hash for source in sources for hash in source.layout["columns"][name]["chunks"]]
    pieces = (s.series(name, part).cast(kinds.DTYPES[kind]) for s in sources for part in range(s.part_count))
    hashes = []
    for stretch in _regrouped(pieces, 8 * CHUNK_ROWS):
        layout, blobs = cut(stretch.to_frame())
        # In short transactions of their own, so that other writers are not kept waiting.
        with scope.database.write() as link:
            _still_open(link, run)
            chunks.add(link, run.seq, blobs)
        hashes += layout["columns"][name]["chunks"]
    return hashes


def _regrouped(pieces: Iterable[pl.Series], rows: int) -> Iterator[pl.Series]:
    held: list[pl.Series] = []
    count = 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        if count >= rows:
            joined = pl.concat(held)
            yield joined.head(rows)
            held, count = [joined.slice(rows)], count - rows
    if count:
        yield pl.concat(held)
