"""The data for a run's plots."""

from collections.abc import Callable
from typing import TypeVar

from evalbook.domain.plots import Histogram, Plot, Scatter, SeriesList, Trend
from evalbook.domain.run import Run
from evalbook.pair_queries import plot_data, survey
from evalbook.pair_queries.columns import Columns
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.models import table
from evalbook.services.models.table import columns_of

SomePlot = TypeVar("SomePlot", bound=Plot)


def poor_defaults(caller: Caller, run: Run) -> list[str]:
    columns = columns_of(caller.database, run)
    return cached(caller, [run], ["poor defaults"], list[str], lambda: survey.poor_defaults(columns))


def series(caller: Caller, run: Run, fields: list[str], where: str | None) -> SeriesList:
    """The series, which `fields` tell apart, that have rows which pass `where`."""
    (run,), where = table.narrowed(caller, [run], where)
    columns = columns_of(caller.database, run)
    asked = ["series", fields, where]
    return cached(caller, [run], asked, SeriesList, lambda: survey.series(columns, fields, where))


def scatter(
    caller: Caller, reference: str, x: str = "actual", y: str = "predicted", where: str | None = None
) -> Scatter:
    return _plot(caller, reference, where, Scatter, [x, y], plot_data.scatter)


def histogram(caller: Caller, reference: str, x: str = "error", where: str | None = None) -> Histogram:
    return _plot(caller, reference, where, Histogram, [x], plot_data.histogram)


def trend(caller: Caller, reference: str, x: str | None = None, where: str | None = None) -> Trend:
    def draw(columns: Columns, x: str | None, where: str | None) -> Trend:
        return plot_data.trend(columns, x, where, {"predicted": columns.pairs()})

    return _plot(caller, reference, where, Trend, [x], draw)


def _plot(
    caller: Caller,
    reference: str,
    where: str | None,
    kind: type[SomePlot],
    axes: list[str | None],
    draw: Callable[..., SomePlot],
) -> SomePlot:
    """`draw` takes the columns, the axes and `where`."""
    run, where = table.select(caller, reference, where)
    asked = [kind.__name__, axes, where]
    return cached(caller, [run], asked, kind, lambda: draw(columns_of(caller.database, run), *axes, where))
