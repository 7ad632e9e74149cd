"""Opening a run, adding numbered batches to it, and telling a sender what has arrived."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import polars as pl

from evalbook.domain.digests import digest
from evalbook.domain.layout import SourceText
from evalbook.domain.run import BatchLayout, BatchState, Run, StoredBatch
from evalbook.errors import Conflict, Invalid, listed, quoted
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.ingest import long_text
from evalbook.ingest.chunking import cut
from evalbook.ingest.table import Table, prepare
from evalbook.protocol import limits
from evalbook.protocol.roles import Roles
from evalbook.services import references
from evalbook.services.actuals import arrivals
from evalbook.services.admin import access
from evalbook.services.caller import DEFAULT_PROJECT, Caller
from evalbook.services.runs import registration, rescoring
from evalbook.services.runs.labels import new_run
from evalbook.services.runs.registration import Origin
from evalbook.store import batches, chunks, runs
from evalbook.times import now

# A new run's state, as it is in the stored digests of requests.
_NO_BATCHES: dict[str, Any] = {"intake": {"names": None, "batches": 0, "at": None, "readings": {}}}
_MARKS = ("a point", "a comma")


def open_run(caller: Caller, labels: Mapping[str, Any], options: ReadOptions, origin: Origin) -> Run:
    run = new_run(caller.project, labels)
    if options.actuals:
        arrivals.require_dataset(run)
    run.roles = Roles(**{role: columns for role, columns in options.columns.items() if columns})
    run.read_options = asdict(options)
    run.line = dict(options.line) if options.line else None
    run.batch_state = BatchState(imported=bool(origin.restore), links=origin.links)
    # Processes that open one run under one key start at different times.
    timeless = {name: value for name, value in labels.items() if name != "evaluated_at"}

    def request_digest() -> str:
        return digest([timeless, registration.described(run) | _NO_BATCHES])

    with caller.database.write() as session:
        earlier = registration.register(session, caller, run, origin, request_digest, None)
    return rescoring.current(caller, earlier or run)


def options_for(run: Run, given: Mapping[str, Any]) -> ReadOptions:
    """What was said when the run was opened holds for every batch that does not say otherwise."""
    opened = run.read_options or {}
    columns = {**opened.get("columns", {}), **given.get("columns", {})}
    return ReadOptions(**{**opened, **given, "columns": columns})


def add_batch(
    caller: Caller, run: Run, number: int, sheet: Sheet | None, options: ReadOptions, tentative: bool = False
) -> StoredBatch:
    """Without a sheet the batch is empty: a writer's way to say that it has no more."""
    imported = bool(run.batch_state and run.batch_state.imported)
    table = prepare(sheet, options, any_layout=imported) if sheet else None
    layout, pieces = cut(table.frame, table.float32) if table else cut(pl.DataFrame())
    written = {}
    if table and sheet and sheet.text is not None and sheet.text_holds == "dates":
        text_layout, text_pieces = cut(pl.DataFrame(_read_as_dates(sheet.text, table)))
        written = text_layout.columns
        pieces |= text_pieces
    elif table and sheet and sheet.text is not None:
        text_layout, text_pieces = cut(pl.DataFrame(_lost_in_typing(sheet.text, table)))
        layout = replace(layout, source=SourceText(sheet.separator, text_layout))
        pieces |= text_pieces
    dropped = table.dropped if table else 0
    ours = digest([layout.for_digest(), dropped])
    staged = chunks.stage(caller.database, pieces)
    with caller.database.write() as session:
        run = references.still_there(runs.locked(session, run.seq))
        known = batches.digest(session, run.seq, number)
        if known is None:
            _admit(run, table, tentative)
            if layout.source and layout.source.layout.columns:
                # The finish types such a column as a whole.
                limits.WHOLE_RUN_ROWS.enforce(run.n + run.pending, "rows of text", "Send Parquet or Arrow.")
            chunks.add(session, run.seq, pieces, staged)
            batches.add(
                session, run.seq, number, ours, BatchLayout(**vars(layout), dropped=dropped, written=written)
            )
            runs.save(session, run, reindex=False)
        elif known != ours:
            raise Conflict(
                "batch_conflict",
                f"Batch {number} is stored with other content. Give each batch its own number.",
            )
    notes = table.notes if table and table.notes else None
    return StoredBatch(run.id, number, layout.rows, dropped, notes, sheet.origin if sheet else None)


def _lost_in_typing(text: pl.DataFrame, table: Table) -> list[pl.Series]:
    """The columns whose text cannot be had back from their values. Scored ones are numbers for sure."""
    scored = {*table.roles.scored, *table.roles.scales}
    kept = (pl.Int64, pl.String)
    return [text[c.name] for c in table.frame if c.name not in scored and c.dtype not in kept]


def _read_as_dates(text: pl.DataFrame, table: Table) -> list[pl.Series]:
    return [text[c.name] for c in table.frame if c.dtype.is_temporal() and text[c.name].dtype == pl.String]


def _with_room(limit: limits.Limit, state: BatchState) -> limits.Limit:
    """Attempts that the finish will leave out must not stop a run that is within the limit."""
    return replace(limit, name=f"twice {limit.name}", most=2 * limit.most) if state.tentative else limit


def _admit(run: Run, table: Table | None, tentative: bool) -> None:
    """Counts the batch into the run, if it agrees with the earlier ones."""
    state = run.batch_state
    if state is None:
        raise Conflict(
            "run_finished", f"{quoted(run.reference)} is finished, so its pairs are fixed. Log a new run."
        )
    state.batches += 1
    state.at = now()
    state.tentative |= tentative
    _with_room(limits.BATCHES, state).enforce(state.batches, "batches", "Send larger ones.")
    if table is None:
        return
    names = sorted(table.frame.columns)
    if state.names not in (None, names):
        raise Invalid(
            "batch_mismatch",
            "This batch differs from the earlier ones in the columns"
            f" {listed(sorted({*names} ^ {*(state.names or ())}))}. Send the same columns in every batch.",
        )
    if state.names and table.roles != run.roles:
        raise Invalid(
            "batch_mismatch",
            "This batch gives its columns other roles than the earlier ones. Name the roles when you open"
            " the run.",
        )
    for subject, reading in table.readings.items():
        if (earlier := state.readings.setdefault(subject, reading)) != reading:
            option = ", and give the option `decimal` when you open the run" if reading in _MARKS else ""
            raise Invalid(
                "batch_mismatch",
                f"This batch has {subject} as {reading}, and earlier ones as {earlier}. Write all batches one"
                f" way{option}.",
            )
    state.names = names
    run.roles = table.roles
    run.n += len(table.frame) - table.pending
    run.pending += table.pending
    if run.pending:
        arrivals.require_dataset(run)
        limits.WHOLE_RUN_ROWS.enforce(
            run.n + run.pending, "rows that take posted actuals", "Log several runs."
        )
    run.dropped += table.dropped
    _with_room(limits.RUN_ROWS, state).enforce(run.n + run.pending, "rows", "Log a sample, or several runs.")
    for name, beyond in table.excess_text.items():
        before = state.overhangs.get(name, [0] * len(beyond))
        state.overhangs[name] = [old + new for old, new in zip(before, beyond, strict=True)]
    for name, beyond in state.overhangs.items():
        long_text.check(name, beyond, run.n + run.pending + run.dropped)


def project_of_token(caller: Caller, token_id: str | None) -> str | None:
    """The project of a spooled run that was sent with this token. Unknown ones need all tokens to agree."""
    tokens = access.list_tokens(Caller(caller.database))
    candidates = [token for token in tokens if token.id == token_id] or tokens
    projects = {token.project or DEFAULT_PROJECT for token in candidates} or {DEFAULT_PROJECT}
    return caller.within(projects.pop()).project if len(projects) == 1 else None


def batch_numbers(caller: Caller, reference: str) -> list[int]:
    run = references.resolve(caller, reference)
    with caller.database.read() as connection:
        return sorted(batches.numbers(connection, run.seq))
