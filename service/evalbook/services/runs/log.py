"""Logging a run in one request."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from evalbook.domain.digests import digest
from evalbook.domain.run import Run
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.ingest.table import no_pairs, prepare
from evalbook.pair_queries.columns import FrameColumns
from evalbook.services.actuals import arrivals, restoring
from evalbook.services.caller import Caller
from evalbook.services.models import overlaps, replacement
from evalbook.services.runs import finishing, registration, rescoring
from evalbook.services.runs.labels import new_run
from evalbook.services.runs.registration import Origin
from evalbook.services.runs.row_identity import kept_rows
from evalbook.store import chunks
from evalbook.threads import alongside


def log_run(
    caller: Caller, labels: Mapping[str, Any], sheet: Sheet, options: ReadOptions, origin: Origin
) -> Run:
    table = prepare(sheet, options, any_layout=bool(origin.restore))
    if not len(table.frame):
        raise no_pairs(table.dropped)
    run = new_run(caller.project, labels)
    if options.actuals:
        arrivals.require_dataset(run)
    run.roles = table.roles
    run.waited = bool(origin.restore and origin.links.get("waited"))
    run.dropped += table.dropped
    run.line = dict(options.line) if options.line else None
    _, columns = kept_rows(run.name, table, options, table.notes)
    run = _store(caller, run, columns, labels, origin)
    run.notes, run.file = [*table.notes, *(run.notes or ())] or None, sheet.origin
    return run


def _store(caller: Caller, run: Run, columns: FrameColumns, labels: Mapping[str, Any], origin: Origin) -> Run:
    database = caller.database

    def request_digest() -> str:
        return digest([labels, registration.described(run), run.dropped, columns.layout.for_digest()])

    if earlier := registration.replayed(caller, origin, request_digest):
        return rescoring.current(caller, earlier)
    pending = columns.series(run.roles.actual).null_count()
    # Known chunks are compared, and new ones uploaded, during scoring. A job finds a refused run's strays.
    staging = alongside(columns.n, partial(chunks.stage, database, columns.chunks))
    catalogue = caller.metrics_of(run.project)
    test_set, scores = finishing.assess(database, columns, pending, catalogue)
    staged = staging()
    layout = finishing.mark_finished(run, columns, pending, test_set, scores, catalogue)
    rows, is_alone, is_settled = overlaps.Rows(run, columns), False, False
    run.key_set = rows.name
    with arrivals.transaction(database, run) as session:
        earlier = registration.register(session, caller, run, origin, request_digest, layout, columns)
        if earlier is None:
            chunks.add(session, run.seq, columns.chunks, staged)
            finishing.remember(session, run, test_set)
            is_settled, is_alone = overlaps.enter(session, rows)
            run.notes = restoring.take_actuals(session, run, origin.links, imported=bool(origin.restore))
    if not earlier and not is_alone and (not is_settled or rows.has_times or run.waited):
        run.notes = [*(run.notes or ()), *replacement.record(database, run.seq, origin.links.get("shares"))]
    return rescoring.current(caller, earlier or run)
