"""Routes that read a run's pairs back: by page, as a file, or as the data of a plot."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import orjson
from flask import Response, request

from evalbook.api import downloads, parsing, questions
from evalbook.api.routing import Routes
from evalbook.api.schemas import queries
from evalbook.api.schemas.replies import listing
from evalbook.domain.evaluation import ColumnDescription, PairPage
from evalbook.domain.plots import Histogram, Scatter, Trend
from evalbook.domain.questions import Page
from evalbook.errors import Invalid
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison
from evalbook.services.inspect import pairs, plots

pair_routes = Routes("pairs", "Read a run's pairs.")
plot_routes = Routes("plots", "Plot data, binned when a run is large.")


@pair_routes(
    "GET", "/runs/<run>/pairs", PairPage, queries.PairsQuery, downloads=list(downloads.FORMATS.values())
)
def read_pairs(
    caller: Caller,
    run: str,
    format: str = "json",
    where: str | None = None,
    revision: int | None = None,
    **query: Any,
) -> PairPage | Response:
    """Read pairs by page, or whole as a file"""
    if format == "json":
        page = questions.pick(Page, {"limit": 100, **query})
        if parts := pairs.large_page(caller, run, where, page, revision):
            return page_in_parts(parts)
        return pairs.list_pairs(caller, run, where, page, revision)
    if paging := [name for name in ("sort", "limit", "cursor") if name in request.args]:
        raise Invalid(
            "invalid_parameter", f"A file holds all rows in their stored order. Leave out `{paging[0]}`."
        )
    return _file(caller, run, format, where, revision)


@pair_routes(
    "GET", "/runs/<run>/file", None, queries.PairFileQuery, downloads=list(downloads.FORMATS.values())
)
def download_pairs(
    caller: Caller, run: str, format: str = "csv", where: str | None = None, revision: int | None = None
) -> Response:
    """Download pairs as a file

    The same as `/pairs` with a `format`, for generated clients, which take one kind of reply from a route.
    """
    return _file(caller, run, format, where, revision)


def _file(caller: Caller, run: str, format: str, where: str | None, revision: int | None) -> Response:
    name, blocks = pairs.download(caller, run, format, where, revision)
    filename = quote(f"{name.replace('/', '-')}.{format}", safe="")
    disposition = {"Content-Disposition": f"attachment; filename*=UTF-8''{filename}"}
    return downloads.send(blocks, downloads.FORMATS[format], disposition)


def page_in_parts(parts: Iterator[PairPage]) -> Response:
    return downloads.send(_as_json(parts), parsing.JSON)


def _as_json(parts: Iterator[PairPage]) -> Iterator[bytes]:
    yield b'{"pairs":['
    comma = b""
    for part in parts:
        if part.pairs:
            yield comma + orjson.dumps(part.pairs)[1:-1]
            comma = b","
    yield b'],"next":' + orjson.dumps(part.next) + b"}"


@pair_routes("GET", "/runs/<run>/columns", listing("Columns", columns=ColumnDescription))
def read_columns(caller: Caller, run: str) -> dict[str, list[ColumnDescription]]:
    """A run's columns, with their kinds and roles"""
    return {"columns": pairs.describe_columns(caller, run)}


@plot_routes("GET", "/runs/<run>/plots/scatter", Scatter, queries.ScatterQuery)
def plot_scatter(caller: Caller, run: str, **query: Any) -> Scatter:
    """One field against another

    Past 1,500 rows, each occupied square of a grid gives one real row and its `count`, so a lone
    outlier is always there. The default is predicted against actual.
    """
    return plots.scatter(caller, run, **query)


@plot_routes("GET", "/runs/<run>/plots/histogram", Histogram, queries.PlotQuery)
def plot_histogram(caller: Caller, run: str, **query: Any) -> Histogram:
    """The distribution of a field, by default the error

    Far outliers are counted in `below` and `above`.
    """
    return plots.histogram(caller, run, **query)


@plot_routes("GET", "/runs/<run>/plots/trend", Trend, queries.PlotQuery)
def plot_trend(caller: Caller, run: str, **query: Any) -> Trend:
    """Mean actual and prediction over a field, by default time or the row number

    `low` and `high` are the least and greatest actual at each point.
    """
    return plots.trend(caller, run, **query)


@plot_routes("GET", "/compare/plots/trend", Trend, queries.ComparePlotQuery)
def plot_compared_trend(caller: Caller, a: str, b: str, **query: Any) -> Trend:
    """The same for two runs"""
    return comparison.compare_trend(caller, a, b, **query)
