"""Finishing an open run: checks that its batches are all there, joins them and scores them."""

from collections.abc import Sequence
from itertools import chain, islice

from evalbook.analysis import repeats
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Damaged
from evalbook.services import references
from evalbook.services.actuals import arrivals
from evalbook.services.admission import admitted
from evalbook.services.caller import Caller
from evalbook.services.runs import finishing, joining, rescoring
from evalbook.services.runs.joining import Overtaken
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import batches, chunks, runs
from evalbook.store.database import Database
from evalbook.tables.table import no_pairs

_SHOWN_NUMBERS = 12


def finish(
    caller: Caller,
    reference: str,
    count: int | None = None,
    required: Sequence[int] = (),
    repeats_option: str | None = None,
) -> Run:
    run = references.resolve(caller, reference)
    with caller.database.read() as connection:
        numbers = batches.numbers(connection, run.seq)
    if numbers or run.status == "open":
        _check_complete(numbers, count, required)
    notes = None
    if run.status == "open":
        drop_repeats = (repeats_option or (run.read_options or {}).get("repeats")) == "drop"
        try:
            with admitted(run.n + run.pending):
                notes = _assemble(caller.database, run, numbers, drop_repeats)
        except (Damaged, Overtaken):
            # Another request may have finished the run, and freed the batches' chunks.
            if references.resolve(caller, run.id).status == "open":
                raise
    run = rescoring.current(caller.database, references.resolve(caller, run.id))
    run.notes = notes
    return run


def _check_complete(numbers: set[int], count: int | None, required: Sequence[int]) -> None:
    expected = chain(required, range(count or 0))
    absent = list(islice((number for number in expected if number not in numbers), _SHOWN_NUMBERS + 1))
    if absent:
        shown = ", ".join(map(str, absent[:_SHOWN_NUMBERS]))
        more = " and more" if len(absent) > _SHOWN_NUMBERS else ""
        raise Conflict(
            "batches_missing", f"These batches have not arrived: {shown}{more}. Send them, then finish again."
        )
    if count is not None and len(numbers) > count:
        raise Conflict(
            "batches_extra",
            f"The run has {len(numbers):,} batches, not {count:,}, up to number {max(numbers)}. Correct"
            " `batches`.",
        )


def _assemble(database: Database, run: Run, numbers: set[int], drop_repeats: bool) -> list[str] | None:
    """Gives the notes for the sender, if there are any."""
    with database.read() as connection:
        layouts = batches.layouts(connection, run.seq)
        run = runs.by_seq(connection, run.seq) or run
    if set(layouts) != numbers:
        raise Overtaken
    sources = [StoredColumns(database, run, layout) for layout in layouts.values() if layout.rows]
    if not sources:
        raise no_pairs(run.dropped)
    columns = joining.joined(database, run, sources)
    keep = repeats.rows_to_keep(columns) if drop_repeats else None
    if keep is not None:
        columns = joining.filtered(database, run, columns, keep)
    pending = columns.series(run.roles.actual).null_count() if run.pending else 0
    test_set, scores = finishing.assess(database, columns, pending)
    with database.write() as session:
        arrivals.hold(session, run)
        latest = joining.still_open(session, run)
        if batches.numbers(session, run.seq) != numbers:
            raise Overtaken
        arrivals.hold(session, latest)  # It may have been moved meanwhile.
        layout = finishing.mark_finished(latest, columns, pending, test_set, scores)
        runs.save(session, latest, layout=layout)
        batches.forget_layouts(session, run.seq)
        chunks.release(session, run.seq, keep=layout.hashes())
        finishing.remember(session, run, test_set)
        notes = arrivals.take_actuals(session, latest, is_new=True)
    database.jobs_waiting.set()
    return (notes if keep is None else [repeats.note(keep), *notes]) or None
