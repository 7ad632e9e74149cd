"""The parameters of every question, each declared once.

The request schemas, the command line's options and what the pages pass on are made from these. The client's
keyword arguments are written out for type checkers, and a test holds them to this file.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from evalbook.protocol import limits
from evalbook.protocol.limits import Limit
from evalbook.protocol.roles import HELP

Single = Literal["text", "choice", "whole", "number", "flag", "zone", "cursor", "header"]
# Lists of text: fields of runs or rows, columns of an upload, names of runs, and columns to group rows by.
Several = Literal["fields", "columns", "names", "key"]


@dataclass(frozen=True)
class Parameter:
    """A parameter's name, the values that it takes, and its help text.

    `limit` bounds the length of a text or a list, or the size of a whole number. `unit` is what it counts.
    """

    name: str
    type: Single | Several
    help: str = ""
    limit: Limit | None = None
    unit: str = ""
    least: float | None = None
    most: float | None = None
    choices: Sequence[str] = ()
    default: Any = None
    required: bool = False
    caption: str = ""  # How a page says that it is set.

    @property
    def takes_several(self) -> bool:
        return self.type in get_args(Several)


Parameters = Sequence[Parameter]


def names(parameters: Parameters) -> tuple[str, ...]:
    return tuple(parameter.name for parameter in parameters)


def without(parameters: Parameters, *left_out: str) -> Parameters:
    return tuple(parameter for parameter in parameters if parameter.name not in left_out)


def _text(name: str, help: str = "", limit: Limit = limits.NAME_CHARS, **details: Any) -> Parameter:
    return Parameter(name, "text", help, limit, **details)


def _reference(name: str, help: str, **details: Any) -> Parameter:
    """The name of a run or of a column."""
    return _text(name, help, limits.REFERENCE_CHARS, **details)


def _fields(name: str, help: str, limit: Limit, **details: Any) -> Parameter:
    return Parameter(name, "fields", help, limit, "fields", **details)


def _columns(name: str, help: str) -> Parameter:
    return Parameter(name, "columns", help, limits.COLUMNS, "columns")


def _choice(name: str, choices: str, help: str = "", **details: Any) -> Parameter:
    return Parameter(name, "choice", help, choices=choices.split(), **details)


def _page_size(
    limit: Limit, default: int | None, unit: str, name: str = "limit", help: str = ""
) -> Parameter:
    return Parameter(name, "whole", help, limit, f"{unit} on a page", least=1, default=default)


def _run_set(side: str) -> Parameter:
    help = f"Instead of `{side}`: all runs that pass this filter, as a set."
    return _text(f"{side}_runs", help, limits.WHERE_CHARS)


# What several questions share.

AMONG = (
    _text("split", "Only the runs on this split. Empty: those that have none."),
    _text("dataset", "Only the runs on this dataset."),
)
WHERE = _text("where", "A filter, such as `rmse < 5 and params.depth in (3, 9)`.", limits.WHERE_CHARS)
METRIC = _text("metric", "The metric that decides.", default="rmse")
ROWS = _choice("rows", "all shared", "`shared` compares on the rows that both sides have.")
REVISION = Parameter("revision", "whole", "Read the run as it was. 0 is before any post of actuals.", least=0)
ZONE = Parameter("zone", "zone", "The calendar's time zone, such as `Europe/Berlin`. Default: UTC.")
CONFIDENCE = Parameter("confidence", "number", least=0.5, most=0.999999, default=0.95)
SORT = _text("sort", "A field; a leading `-` for descending.", limits.WHERE_CHARS)
CURSOR = Parameter("cursor", "cursor", "The `next` of the page before.")

# Each is a field of the domain's `Aggregation`.
AGGREGATION = (
    Parameter(
        "average_by",
        "key",
        "Take the mean of the metric over a column's values, or several's combinations.",
        limits.SLICE_COLUMNS,
        "columns to average by",
        caption="averaged by",
    ),
    Parameter(
        "sum_by",
        "key",
        "Score the totals of actual and predicted in each combination of these columns.",
        limits.SLICE_COLUMNS,
        "columns to sum by",
        caption="totals by",
    ),
)
UNCERTAINTY = (
    CONFIDENCE,
    _reference("group", "Overrides the runs' `group` role. Empty: none."),
    _reference("time", "Overrides the runs' `time` role. Empty: none."),
    Parameter("horizon", "whole", "Selects the Diebold-Mariano test.", limits.HORIZON, "steps of horizon", 1),
    _choice("variance", "acf bartlett", "The variance of the Diebold-Mariano test."),
)
SCORING = (WHERE, *AGGREGATION, *UNCERTAINTY)  # These decide a run's numbers.
SLICING = (
    _fields("by", "Slice by these columns.", limits.SLICE_COLUMNS),
    Parameter("bins", "whole", "For numbers and dates; 0 for none.", limits.BINS, "bins", least=0),
    ZONE,
)
RANKING = (METRIC, WHERE, *AGGREGATION)
TIMELINE = (
    _choice("every", "day week month quarter", "Pools the rows into calendar periods."),
    ZONE,
    _reference("by", "A column of the rows. Each of its values gets a series."),
)
RUN_SETS = (_run_set("a"), _run_set("b"))

_RUNS = (_reference("a", "The baseline."), _reference("b", "The challenger."))
_TWO_RUNS = (*(replace(run, required=True) for run in _RUNS), ROWS, WHERE, *AMONG)
_SCORES = (
    _fields("metrics", "Only these metrics, or `all`.", limits.COLUMNS),
    *SCORING,
    *SLICING,
    SORT,
    _page_size(limits.SLICES_PAGE, 1000, "slices"),
    CURSOR,
    *AMONG,
)
_ENTRIES = _page_size(limits.RUNS_PAGE, 1000, "entries")
_NAMES = _fields("name", "One or several. Default: every name.", limits.COLUMNS)
_AXIS = _reference("x", "A column, or `error`, `residual` or `abs_error`.")
_HTML = _choice("format", "json html", "`html` sends the page as one file that opens with no network.")
_FILE_FORMAT = _choice("format", "csv parquet", "Default: csv.")

# The questions. Each also takes `project`.

RUNS = (WHERE, SORT, _page_size(limits.RUNS_PAGE, 50, "runs"), CURSOR, *AMONG)
RUN = (REVISION, *SCORING, *SLICING, *AMONG, _HTML)
RESOLVE = (_reference("run", "A reference, which here may hold a slash.", required=True), REVISION, *AMONG)
EXPLAIN = (WHERE, REVISION, *AMONG)
METRICS = (*_SCORES, REVISION)
PAIR_FILE = (*EXPLAIN, _FILE_FORMAT)
PAIRS = (
    *EXPLAIN,
    SORT,
    # A declared default would be sent by generated clients, also when they ask for a file.
    _page_size(limits.PAIRS_PAGE, None, "pairs", help="Default: 100."),
    CURSOR,
    _choice("format", "json csv parquet", "`csv` and `parquet` send all stored columns and rows."),
)
PLOT = (_AXIS, WHERE, *AMONG)
SCATTER = (*PLOT, _reference("y", "The same, for the vertical axis."))

COMPARE = (*_RUNS, *RUN_SETS, METRIC, ROWS, *_SCORES, _HTML)
COMPARE_PLOT = (*_TWO_RUNS, _AXIS)
COMPARE_PAIRS = (
    *_TWO_RUNS,
    replace(SORT, help="`-delta` for the rows that got worse most, `delta` for better.", default="-delta"),
    _page_size(limits.PAIRS_PAGE, 100, "pairs"),
    CURSOR,
)
SEGMENTS = (
    *_RUNS,
    *RUN_SETS,
    METRIC,
    ROWS,
    WHERE,
    *UNCERTAINTY,
    *AMONG,
    _fields("by", "The features to search. Default: all.", limits.COLUMNS),
    _page_size(limits.SEGMENTS, 10, "segments"),
)

GATE_SIDES = (
    _reference("candidate", "The run to judge."),
    _run_set("candidate"),
    _reference("baseline", "The run that it may not fall behind."),
    _run_set("baseline"),
)
GATE = (
    *GATE_SIDES,
    ROWS,
    *UNCERTAINTY,
    *AMONG,
    Parameter("allow_pending", "flag", "Judge on the actuals that have come so far."),
)
GATE_RULE = (
    _text("metric", required=True),
    Parameter("max", "number"),
    Parameter("min", "number"),
    Parameter("max_worsening", "number", "A fraction of the baseline's value.", least=-1, most=1e6),
    Parameter("max_worsening_absolute", "number"),
    WHERE,
    *AGGREGATION,
    *SLICING,
    _fields("veto_by", "Like `by`, but a slice counts only if it fails.", limits.SLICE_COLUMNS),
    Parameter("min_rows", "whole", "Pass over slices with fewer rows.", least=0),
)

LEADERBOARD = (
    _choice(
        "entries",
        "latest all models",
        "Each name's latest version, every run, or each name's `@all`.",
        default="latest",
    ),
    replace(ROWS, help="`shared` ranks each dataset and split on the rows that all entries have."),
    _fields(
        "group_by", "Rank the sets of runs that share these, such as `params.depth`.", limits.SORT_FIELDS
    ),
    _reference("baseline", "A name, a set's key or a run. Gives each entry's `skill`."),
    *RANKING,
    *SLICING,
    CONFIDENCE,
    _ENTRIES,
    *AMONG,
    _page_size(limits.RUNS_PAGE, 50, "boards", name="boards"),
)
SUMMARY = (
    _fields("group_by", "Such as `name` or `params.depth`.", limits.SORT_FIELDS, default=["name"]),
    *RANKING,
    _ENTRIES,
    *AMONG,
)
HISTORY = (
    _NAMES,
    *RANKING,
    *TIMELINE,
    CONFIDENCE,
    _ENTRIES,
    *AMONG,
    _choice("x", "evaluated_at step", "What orders the runs. `step` gives a learning curve."),
    replace(CURSOR, help="The `next` of the page before, for older points."),
)
DRIFT = (
    _NAMES,
    WHERE,
    replace(TIMELINE[0], help="The calendar period. Default: week."),
    *TIMELINE[1:],
    _page_size(limits.RUNS_PAGE, 1000, "points of each column"),
    *AMONG,
    *(
        replace(each, help="It has no effect here, and lets a history's parameters be reused.")
        for each in HISTORY
        if each.name in ("metric", *names(AGGREGATION), "confidence", "x")
    ),
)
MODELS = (_NAMES, METRIC, replace(TIMELINE[0], default="week"), ZONE, *AMONG)
WATCH = (
    replace(_NAMES, type="names", limit=limits.WATCH_NAMES, unit="names"),
    *RANKING,
    *TIMELINE,
    *AMONG,
    Parameter(
        "min_worsening",
        "number",
        "A fraction of the value before. Default: any degradation fires.",
        least=0,
        most=1e6,
    ),
    Parameter("max", "number", "Fires while the newest point that decides is above this."),
    Parameter("min", "number", "Fires while it is below this."),
    _text(
        "stale_after", "The silence that fires, such as `36h`, or `never`. Default: from the name's rhythm."
    ),
    Parameter("drift", "flag", "Also fires for each column that has drifted."),
    _choice("format", "standard teams text", "The body that is posted. `text` suits most chat tools."),
    _text("webhook", "Alerts are posted to this URL, if the server lists its host.", limits.WEBHOOK_CHARS),
)
ALERTS = (
    _text("watch", "Only the alerts of this watch."),
    _page_size(limits.ALERTS_PAGE, 100, "alerts"),
    replace(CURSOR, help="The `next` of the page before, for older alerts."),
)
POSTS = (
    _text("dataset", "Only the posts to this dataset."),
    _page_size(limits.POSTS_PAGE, 100, "posts"),
    CURSOR,
)
POST_FILE = (_FILE_FORMAT,)

# How a table of pairs is read. Those in FILE_READING apply only to a file.

ROLES = tuple(_columns(role, help) if role == "id" else _text(role, help) for role, help in HELP.items())
REPEATS = _choice("repeats", "refuse drop", "What to do with a row that repeats an id and all its values.")
READING = (
    _choice("missing", "refuse drop", "What to do with a row that lacks a finite value."),
    _columns("ignore", "Columns to leave out."),
    _choice("decimal", "point comma", "The decimal mark, where text is ambiguous."),
    _choice("dates", "dmy mdy", "The order in dates such as 01/02/2026."),
)
FILE_READING = (
    _choice("separator", "comma semicolon tab pipe space"),
    _text("encoding", "Such as cp1252."),
    _text("sheet", "The sheet of a workbook."),
    Parameter("header", "header", "The line of the header, or `none`."),
    _choice("quoting", "on off", "Whether quotes enclose cells, or are text."),
    _choice("totals", "keep drop", "What to do with rows that look like totals."),
)
