"""What views and templates share: reading a page's address, making links, and printing values."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from itertools import combinations
from typing import Any, TypeVar
from urllib.parse import urlencode

import orjson
from flask import g, request, url_for
from markupsafe import Markup, escape
from marshmallow import Schema
from werkzeug.datastructures import MultiDict
from werkzeug.local import LocalProxy

from evalbook import wording
from evalbook.api import parsing
from evalbook.api.routing import entered
from evalbook.api.schemas.inputs import AmongRuns
from evalbook.domain.comparison import MetricDifference, runs_of
from evalbook.domain.run import Run
from evalbook.errors import Invalid, TooLarge
from evalbook.metrics.registry import Metric
from evalbook.protocol import parameters, roles
from evalbook.protocol.labels import flattened
from evalbook.services.admin import access
from evalbook.services.caller import Caller
from evalbook.services.rankings.ranking import is_training
from evalbook.times import timestamp
from evalbook.web.assets import asset_url
from evalbook.web.page_words import as_typed, in_page_words
from evalbook.web.reports import inlined, reply_to

Answer = TypeVar("Answer")

# The parameters that decide a run's numbers, and so follow the reader from page to page.
QUESTION = parameters.names(parameters.SCORING)
AGGREGATION = parameters.names(parameters.AGGREGATION)

_COMPARED = ("actual", "predicted", "predicted_a", "predicted_b")
_NARROWING = ("split", "dataset")  # Blank, they mean the runs that have none, as in the API.
_BLANK_IS_A_CHOICE = ("by", "over", "series", "group", "time", *_NARROWING)
# The links that keep `split` and `dataset`. To an upload, these would be labels.
_NARROWED = ("pages.", "model_pages.", "run_pages.", "standings.", "runs.list_runs", "models.list_models")


def asked(schema: type[Schema], *names: str) -> dict[str, Any]:
    """These parameters of the address, checked as the API checks them. Blank ones are left out."""
    given = [(name, value) for name, value in request.args.items(multi=True) if name in names and value]
    return parsing.parameters(schema(only=names), MultiDict(given))


def current_caller() -> Caller:
    """The caller in the project, split and dataset that the address names. Links then keep those."""
    blank = {name: "" for name in _NARROWING if request.args.get(name) == ""}
    caller: Caller = g.caller.narrowed(blank | asked(AmongRuns, "project", *_NARROWING))
    g.caller = entered(caller)
    return caller


def plainly(message: str) -> str:
    """A service's error, note or method in this page's words. Only the lists search among runs."""
    return in_page_words(message, of_rows=request.blueprint != "pages")


def attempt(answer: Callable[[], Answer]) -> tuple[Answer | None, str | None]:
    """The answer, or else the message of the user's mistake, which the page shows beside its form."""
    try:
        return answer(), None
    except (Invalid, TooLarge) as problem:
        return None, plainly(problem.detail)


def context() -> dict[str, Any]:
    session = g.get("session")
    return {
        "project": g.caller.project if "caller" in g else None,
        "csrf": session and access.csrf_token(session),
    }


def narrowing() -> dict[str, str]:
    """The split and dataset that the page is narrowed to, as parameters."""
    labels = {"split": g.caller.split, "dataset": g.caller.dataset} if "caller" in g else {}
    return {name: value for name, value in labels.items() if value is not None}


def link(endpoint: str, /, **arguments: Any) -> str:
    """The URL of a page or an API route, in the current project."""
    if endpoint.startswith(_NARROWED):
        arguments = narrowing() | arguments
    given = {name: value for name, value in arguments.items() if value not in (None, "", [])}
    given |= {name: "" for name in _NARROWING if arguments.get(name) == ""}
    return url_for(endpoint, **{"project": g.caller.project, **given})


def state(*names: str, **changes: Any) -> dict[str, Any]:
    """These parameters of the address, or else all of them, to hand on to another page or the API."""
    given = request.args.to_dict(flat=False)
    return {name: given[name] for name in names or given if name in given and name != "cursor"} | changes


def aggregated() -> str:
    """How the address has rows combined, in words such as "averaged by store". Empty if it does not."""
    phrases = []
    for parameter in parameters.AGGREGATION:
        if columns := list(filter(None, request.args.getlist(parameter.name))):
            phrases.append(f"{parameter.caption} {' and '.join(columns)}")
    return ", ".join(phrases)


def both(where: str | None, other: str | None) -> str | None:
    """The filter that passes the rows that pass both."""
    return f"({where}) and {other}" if where and other else where or other


def here(**changes: Any) -> str:
    """The URL of this page, with some parameters changed."""
    arguments = state(**changes)
    query = urlencode(
        {
            name: value
            for name, value in arguments.items()
            if value is not None and (value != [""] or name in _BLANK_IS_A_CHOICE)
        },
        doseq=True,
    )
    return f"{request.script_root}{request.path}?{query}"


def only_split(split: object) -> tuple[str, str]:
    """The text and address of a link that narrows this page to a split."""
    return f"Only the split {split}" if split else "Only the runs without a split", here(split=split)


def field_value(run: Run, field: str) -> Any:
    """A label or a property of the run, by its name in a search."""
    kind, _, _ = field.partition(".")
    if kind in ("params", "tags"):
        return dict(flattened(f"{kind}.", getattr(run.labels, kind))).get(field)
    return getattr(run.labels, field, getattr(run, field, None))


def shown(value: Any, digits: int = 6) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return wording.number(value, digits)
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def with_code(text: str) -> Markup:
    """The text as HTML, with what is between backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def shown_in(row: Mapping[str, Any], name: str) -> str:
    """A cell of a row. An actual or a prediction gets enough digits to differ from the row's others."""
    values = [row[each] for each in _COMPARED if row.get(each) is not None] if name in _COMPARED else []
    gaps = [abs(first - second) for first, second in combinations(values, 2) if first != second]
    spread = min(max(map(abs, values)) / min(gaps), 1e13) if gaps else 1
    return shown(row[name], max(5, math.ceil(math.log10(max(spread, 1))) + 2))


def unit_of(metric: str, unit: str | None) -> str:
    found: Metric = g.caller.metrics[metric]
    if found.own_unit:
        return found.own_unit
    kind = found.unit
    return "" if not unit or kind == "none" else unit if kind == "target" else f"({unit})²"


def own_names() -> list[str]:
    return [metric.name for metric in g.caller.metrics.own]


def whisker(entry: MetricDifference, reach: float | None = None) -> dict[str, float] | None:
    """Where a difference and its interval fall on a line from 0 to 100 that has no change at 50."""
    if entry.delta is None:
        return None
    points = [entry.delta, *(entry.interval or [entry.delta] * 2)]
    reach = reach or max(map(abs, points)) or 1
    return {
        name: round(50 + 46 * (at / reach), 1) for name, at in zip(("at", "low", "high"), points, strict=True)
    }


def reach_of(entries: list[MetricDifference]) -> float:
    """The largest distance from zero among the differences, so that they can share one scale."""
    return max((abs(end) for each in entries for end in each.interval or [each.delta or 0]), default=0)


GLOBALS: dict[str, Any] = {
    **{
        each.__name__: each
        for each in (
            aggregated,
            as_typed,
            asset_url,
            link,
            narrowing,
            only_split,
            plainly,
            here,
            state,
            both,
            shown_in,
            inlined,
            reply_to,
            field_value,
            shown,
            unit_of,
            own_names,
            whisker,
            with_code,
            reach_of,
            timestamp,
        )
    },
    "asdict": asdict,
    "QUESTION": QUESTION,
    "AGGREGATION": AGGREGATION,
    "ROLES": (*roles.PAIR, *roles.OPTIONAL),
    "runs_of": runs_of,
    "is_training": is_training,
    "wording": wording,
    "METRICS": LocalProxy(lambda: g.caller.metrics),
}
