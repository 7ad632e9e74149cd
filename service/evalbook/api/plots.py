"""Routes for the data behind the pages' plots."""

from typing import Any

from evalbook.api import replies
from evalbook.api.routing import Routes
from evalbook.api.schemas import queries
from evalbook.services import plots
from evalbook.services.scope import Document, Scope

route = Routes("plots", "Plot data, binned when a run is large.")


@route("GET", "/runs/<run>/plots/scatter", replies.Scatter, queries.ScatterQuery)
def plot_scatter(scope: Scope, run: str, **query: Any) -> Document:
    """One field against another

    Past 1,500 rows, each occupied square of a grid gives one real row and its `count`, so a lone
    outlier is always there. The default is predicted against actual.
    """
    return plots.scatter(scope, run, **query)


@route("GET", "/runs/<run>/plots/histogram", replies.Histogram, queries.PlotQuery)
def plot_histogram(scope: Scope, run: str, **query: Any) -> Document:
    """The distribution of a field, by default the error

    Far outliers are counted in `below` and `above`.
    """
    return plots.histogram(scope, run, **query)


@route("GET", "/runs/<run>/plots/trend", replies.Trend, queries.PlotQuery)
def plot_trend(scope: Scope, run: str, **query: Any) -> Document:
    """Mean actual and prediction over a field, by default time or the row number

    `low` and `high` are the least and greatest actual at each point.
    """
    return plots.trend(scope, run, **query)


@route("GET", "/compare/plots/trend", replies.Trend, queries.ComparePlotQuery)
def plot_compared_trend(scope: Scope, **query: Any) -> Document:
    """The same for two runs"""
    return plots.compare_trend(scope, **query)
