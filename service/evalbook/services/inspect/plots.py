"""The data for a run's plots."""

from collections.abc import Callable
from typing import Any, TypeVar

from evalbook.domain.plots import Histogram, Plot, Scatter, SeriesList, Trend
from evalbook.domain.run import Run
from evalbook.pair_queries import plot_data, survey
from evalbook.pair_queries.columns import Columns
from evalbook.services import references
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.stored_columns import StoredColumns

SomePlot = TypeVar("SomePlot", bound=Plot)


def poor_defaults(caller: Caller, run: Run) -> list[str]:
    columns = StoredColumns(caller.database, run)
    return cached(caller, [run], ["poor defaults"], list[str], lambda: survey.poor_defaults(columns))


def series(caller: Caller, run: Run, where: str | None) -> SeriesList | None:
    """A forecast's series that have rows which pass `where`. None if the run has no series."""
    field = run.roles.group or run.roles.output
    if not (field and run.roles.time):
        return None
    columns = StoredColumns(caller.database, run)
    return cached(caller, [run], ["series", where], SeriesList, lambda: survey.series(columns, field, where))


def scatter(
    caller: Caller, reference: str, x: str = "actual", y: str = "predicted", where: str | None = None
) -> Scatter:
    return _plot(
        caller, reference, Scatter, [x, y, where], lambda columns: plot_data.scatter(columns, x, y, where)
    )


def histogram(caller: Caller, reference: str, x: str = "error", where: str | None = None) -> Histogram:
    return _plot(
        caller, reference, Histogram, [x, where], lambda columns: plot_data.histogram(columns, x, where)
    )


def trend(caller: Caller, reference: str, x: str | None = None, where: str | None = None) -> Trend:
    def draw(columns: Columns) -> Trend:
        return plot_data.trend(columns, x, where, {"predicted": columns.pairs()})

    return _plot(caller, reference, Trend, [x, where], draw)


def _plot(
    caller: Caller, reference: str, kind: type[SomePlot], asked: Any, draw: Callable[[Columns], SomePlot]
) -> SomePlot:
    run, database = references.finished(caller, reference), caller.database
    return cached(caller, [run], [kind.__name__, asked], kind, lambda: draw(StoredColumns(database, run)))
