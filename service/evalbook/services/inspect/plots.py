"""The data for a run's plots."""

from collections.abc import Callable
from typing import Any, TypeVar

from evalbook.analysis import plots
from evalbook.analysis.columns import Columns
from evalbook.domain.plots import Histogram, Plot, Scatter, Trend
from evalbook.services import references
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.stored_columns import StoredColumns

SomePlot = TypeVar("SomePlot", bound=Plot)


def scatter(
    caller: Caller, reference: str, x: str = "actual", y: str = "predicted", where: str | None = None
) -> Scatter:
    return _plot(
        caller, reference, Scatter, [x, y, where], lambda columns: plots.scatter(columns, x, y, where)
    )


def histogram(caller: Caller, reference: str, x: str = "error", where: str | None = None) -> Histogram:
    return _plot(caller, reference, Histogram, [x, where], lambda columns: plots.histogram(columns, x, where))


def trend(caller: Caller, reference: str, x: str | None = None, where: str | None = None) -> Trend:
    def draw(columns: Columns) -> Trend:
        return plots.trend(columns, x, where, {"predicted": columns.pairs()})

    return _plot(caller, reference, Trend, [x, where], draw)


def _plot(
    caller: Caller, reference: str, kind: type[SomePlot], asked: Any, draw: Callable[[Columns], SomePlot]
) -> SomePlot:
    run, database = references.finished(caller, reference), caller.database
    return cached(caller, [run], [kind.__name__, asked], kind, lambda: draw(StoredColumns(database, run)))
