"""Routes for the data behind the pages' plots."""

from typing import Any

from evalbook.api.routing import Routes
from evalbook.api.schemas import queries
from evalbook.api.schemas.replies.plots import HistogramSchema, ScatterSchema, TrendSchema
from evalbook.domain.plots import Histogram, Scatter, Trend
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison
from evalbook.services.inspect import plots

route = Routes("plots", "Plot data, binned when a run is large.")


@route("GET", "/runs/<run>/plots/scatter", ScatterSchema, queries.ScatterQuery)
def plot_scatter(caller: Caller, run: str, **query: Any) -> Scatter:
    """One field against another

    Past 1,500 rows, each occupied square of a grid gives one real row and its `count`, so a lone
    outlier is always there. The default is predicted against actual.
    """
    return plots.scatter(caller, run, **query)


@route("GET", "/runs/<run>/plots/histogram", HistogramSchema, queries.PlotQuery)
def plot_histogram(caller: Caller, run: str, **query: Any) -> Histogram:
    """The distribution of a field, by default the error

    Far outliers are counted in `below` and `above`.
    """
    return plots.histogram(caller, run, **query)


@route("GET", "/runs/<run>/plots/trend", TrendSchema, queries.PlotQuery)
def plot_trend(caller: Caller, run: str, **query: Any) -> Trend:
    """Mean actual and prediction over a field, by default time or the row number

    `low` and `high` are the least and greatest actual at each point.
    """
    return plots.trend(caller, run, **query)


@route("GET", "/compare/plots/trend", TrendSchema, queries.ComparePlotQuery)
def plot_compared_trend(caller: Caller, a: str, b: str, **query: Any) -> Trend:
    """The same for two runs"""
    return comparison.compare_trend(caller, a, b, **query)
