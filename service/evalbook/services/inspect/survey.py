"""What a page can offer to pick for a run."""

from evalbook.analysis import survey
from evalbook.domain.plots import SeriesList
from evalbook.domain.run import Run
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.stored_columns import StoredColumns


def poor_defaults(caller: Caller, run: Run) -> list[str]:
    columns = StoredColumns(caller.database, run)
    return cached(caller, [run], ["poor defaults"], list[str], lambda: survey.poor_defaults(columns))


def series(caller: Caller, run: Run, where: str | None) -> SeriesList | None:
    """Those of a forecast that have rows that pass `where`. None if the run is no forecast of several."""
    field = run.roles.group or run.roles.output
    if not (field and run.roles.time):
        return None
    columns = StoredColumns(caller.database, run)
    return cached(caller, [run], ["series", where], SeriesList, lambda: survey.series(columns, field, where))
