"""Replies as flat tables. CSV, Markdown, printing and data frames all take their rows from here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalbook import wording
from evalbook.protocol import limits, parameters
from evalbook.protocol.labels import flattened

Row = dict[str, Any]
Query = Mapping[str, Any]

_ALL = 2**30
_RUN = ("id", "project", "name", "version", "status", "dataset", "split", "step", "n", "pending", "dropped")
_RUN_MORE = ("revision", "fingerprint", "unit", "note", "evaluated_at", "created_at")
_HASHES = ("id", "fingerprint", "test_set")
_POST_COUNTS = ("added", "changed", "unchanged", "unmatched", "runs")
_DRIFT = ("name", "split", "where", "column", "drifted", "kind", "since", "text", "learning")
_DEFINITION = ("name", "formula", "better", "unit")


@dataclass(frozen=True)
class Table:
    """How one kind of reply becomes rows."""

    name: str
    rows: Callable[[Row, Query], Iterable[Row]]  # From a reply and the parameters that asked for it.
    columns: Sequence[str] = ()  # In a file these come first, and head even an empty table.
    printed: Sequence[str] = ()  # The columns that a terminal shows, if not all.
    optional: Sequence[str] = ()  # The columns that a terminal shows only if some row fills them.
    page_sizes: Mapping[str, int] = field(default_factory=lambda: {"limit": _ALL})  # For a whole file.
    csv_needs_by: bool = False
    caption: Callable[[Row], list[str]] = lambda reply: []  # The sentences above it in Markdown.
    hashes: Sequence[str] = ()  # The columns that Markdown leaves out.
    key_first: bool = False  # Whether a file begins with the `group_by` fields.


def only(source: Row, *names: str) -> Row:
    """Returns the named entries that the source has, in the order of the names."""
    return {name: source[name] for name in names if name in source}


def reference(run: Row) -> str:
    return f"{run['name']}@{'all' if 'runs' in run else run['version']}"


def side_name(side: Row) -> str:
    """Names one side of a comparison or a gate, which is a run or a set of runs."""
    if "test_sets" not in side:
        return reference(side)
    runs, test_sets = wording.counted(side["runs"], "run"), wording.counted(side["test_sets"], "test set")
    return f"{side['where']} ({runs}, {test_sets})"


def dataset_and_split(reply: Row) -> str:
    """Returns text such as ", dataset eta, split test", to follow other text."""
    return "".join(f", {label} {reply[label]}" for label in ("dataset", "split") if reply.get(label))


def pending_remarks(reply: Row) -> list[str]:
    rows = reply.get("pending")
    unit = "pending total" if reply.get("sum_by") else "pending row"
    return [f"This leaves out {wording.counted(rows, unit)}."] if rows else []


def comparison_remarks(reply: Row) -> list[str]:
    """Says what a and b are, and which rows were not compared."""
    remarks = [f"a is {side_name(reply['a'])} and b is {side_name(reply['b'])}{dataset_and_split(reply)}."]
    if reply["only_a"] or reply["only_b"]:
        remarks.append(f"{reply['only_a']:,} pairs are only in a, and {reply['only_b']:,} only in b.")
    remarks += pending_remarks(reply)
    if reply.get("rows_needed"):
        remarks.append(f"About {reply['rows_needed']:,} rows would settle a difference of this size.")
    return remarks


def _undefined_remarks(reply: Row) -> list[str]:
    """Gives each reason for a comparison's empty cells once."""
    scope = " in some slices" if "slices" in reply else ""
    reasons = (item for part in reply.get("slices", [reply]) for item in part["undefined"].items())
    return [f"{metric} is undefined{scope}: {reason}" for metric, reason in dict.fromkeys(reasons)]


def _listed(key: str, *names: str) -> Callable[[Row, Query], Iterable[Row]]:
    """A row for each item of the list under `key`, with all its fields or the named ones."""
    return lambda reply, _: (only(item, *names) if names else item for item in reply[key])


def _first_list(reply: Row, _: Query) -> Iterable[Row]:
    return next((value for value in reply.values() if isinstance(value, list)), [dict(reply)])


def _ends(prefix: str, interval: Sequence[float] | None) -> Row:
    low, high = interval or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


def _with_metrics(row: Row, metrics: Row) -> Row:
    """Adds a column for each metric. A project's own metric may be named like another column."""
    return row | {f"metrics.{name}" if name in row else name: value for name, value in metrics.items()}


def _with_run(row: Row, run: Row) -> Row:
    """Adds a run's labels and metrics. A run that is spooled has few of them, and a `reason`."""
    row = row | {name: run.get(name) for name in (*_RUN, *_RUN_MORE) if name not in row} | only(run, "reason")
    labels = dict([*flattened("params.", run.get("params", {})), *flattened("tags.", run.get("tags", {}))])
    return _with_metrics(row, run["metrics"]) | labels


def _with_key(fields: str | Sequence[str], key: Any, row: Row) -> Row:
    """Puts a column in front for each field that was grouped or sliced by."""
    names = [fields] if isinstance(fields, str) else fields
    parts = zip(names, key if len(names) > 1 else [key], strict=True)
    return {f"by.{name}" if name in row else name: part for name, part in parts} | row


def grouped_by(query: Query) -> list[str]:
    """The fields that were grouped by, which a client may give as one text with commas."""
    given = query.get("group_by") or []
    texts = [given] if isinstance(given, str) else given
    return [name.strip() for text in texts for name in text.split(",")]


def _runs(reply: Row, _: Query) -> Iterator[Row]:
    return (_with_run({}, run) for run in reply["runs"])


def _metrics(reply: Row, query: Query) -> Iterator[Row]:
    """A row for each slice, or without slices for each metric."""
    if "slices" in reply:
        for each in reply["slices"]:
            row = _with_metrics(only(each, "where", "n"), each["metrics"])
            yield _with_key(query.get("by") or "value", each["value"], row)
        return
    for name, value in reply["metrics"].items():
        row = {"metric": name, "value": value}
        if reply.get("intervals"):
            row["interval"] = reply["intervals"][name]
        if reply["undefined"]:
            row["undefined"] = reply["undefined"].get(name)
        yield row


def _comparison(reply: Row, query: Query) -> Iterator[Row]:
    """A row for each slice, or without slices for each metric."""
    if "slices" not in reply:
        yield from ({"metric": name, **change} for name, change in reply["metrics"].items())
    for each in reply.get("slices", ()):
        row = only(each, "where", "n", "verdict")
        for metric, change in each["metrics"].items():
            parts = only(change, "a", "b", "delta") | _ends("", change["interval"]) | only(change, "p_value")
            row |= {f"{metric}.{name}": value for name, value in parts.items()}
        yield _with_key(query.get("by") or "value", each["value"], row)


def _entries(reply: Row, query: Query) -> Iterator[Row]:
    for board in reply["boards"]:
        yield from (entry_row(reply, board, entry, grouped_by(query)) for entry in board["entries"])


def entry_row(reply: Row, board: Row, entry: Row, group_by: str | Sequence[str] | None) -> Row:
    """Returns the row of a leaderboard's entry, which is a run, a model, or with `group_by` a set of runs."""
    metric = reply["metric"]
    row = {"test_set": board["fingerprint"], **only(board, "dataset", "split", "n")}
    row |= {"metric": metric, **only(entry, "rank", "value", "tied_with_best", "p_value", "pending")}
    row |= {name: entry[name] for name in ("lost", "reason") if name in entry}
    if "baseline" in reply:
        row |= only(entry, "skill", "skill_reason") | _ends("skill_", entry.get("skill_interval"))
    row |= {f"{metric} where {each['where']}": each["metrics"][metric] for each in entry.get("slices", ())}
    if group_by:
        return _with_key(group_by, entry["key"], row | {"runs": entry["runs"]})
    if "runs" in entry["run"]:  # A model's table has no one version.
        return only(entry["run"], "name", "runs") | row
    row["better_version"] = (entry.get("better_version") or {}).get("version")
    run = entry["run"]
    if metric in run["metrics"]:  # The board may average it, or score fewer rows than the run has.
        run = run | {"metrics": run["metrics"] | {metric: entry["value"]}}
    return _with_run(only(run, "name", "version") | row, run)


def _groups(reply: Row, query: Query) -> Iterator[Row]:
    for group in reply["groups"]:
        row = {"metric": reply["metric"], **group, "best": group["best"] and reference(group["best"])}
        yield _with_key(grouped_by(query) or "key", row.pop("key"), row)


def _points(reply: Row, _: Query) -> Iterator[Row]:
    for series in reply["series"]:
        about = only(series, "name", "split", *(("slice", "where") if series.get("where") else ()))
        since = (series.get("degraded") or {}).get("since")
        for point in series["points"]:
            row = about | {"metric": reply["metric"], **point}
            ends = _ends("", row.pop("interval")) if "interval" in row else {}
            yield row | ends | {"degraded_since": since}


def _models(reply: Row, _: Query) -> Iterator[Row]:
    for model in reply["models"]:
        row = only(model, "name", "split", "state") | {"metric": reply["metric"], **model}
        yield row | {"drifted": ", ".join(model["drifted"]) or None}


def _rules(reply: Row, _: Query) -> Iterator[Row]:
    """A row for each rule of a gate, and for each of its slices that did not pass."""
    names = ("outcome", "metric", "where", "baseline", "candidate", "rows_needed", "reason")
    for rule in reply["rules"]:
        not_passed = [part for part in rule.get("slices", ()) if part["outcome"] != "pass"]
        for each in (rule, *not_passed):
            # A slice takes from its rule whatever it does not say itself, except the rows it needs.
            yield {name: (rule | {"rows_needed": None} | each).get(name) for name in names}


def _watches(reply: Row, _: Query) -> Iterator[Row]:
    """A row for each watch, in a list of them or alone."""
    names = ("watch", "state", "changed_at", "name", "metric", "every", "split", "dataset", "where", "by")
    aggregation = parameters.names(parameters.AGGREGATION)
    for watch in reply.get("watches", [reply]):
        row = {n: watch.get(n) for n in (*names, *aggregation, "min_worsening", "max", "min", "webhook")}
        row |= {name: watch.get(name) for name in ("stale_after", "drift", "format")}
        yield row | {name: ", ".join(value) for name, value in row.items() if isinstance(value, list)}


_SLICE_PAGES = {"limit": limits.SLICES_PAGE.most}

FIRST_LIST = Table("table", _first_list)  # For a reply that declares no table of its own.
RUNS = Table("runs", _runs, (*_RUN, *_RUN_MORE), page_sizes={"limit": limits.RUNS_PAGE.most}, hashes=_HASHES)
METRICS = Table("slices", _metrics, ("where",), page_sizes=_SLICE_PAGES, csv_needs_by=True)
STEPS = Table("steps", _listed("steps", "title", "working", "value", "reading"))
COMPARISON = Table(
    "compared-slices",
    _comparison,
    ("where",),
    page_sizes=_SLICE_PAGES,
    csv_needs_by=True,
    caption=lambda reply: [reply["summary"], *comparison_remarks(reply), *_undefined_remarks(reply)],
)
SEGMENTS = Table("segments", _listed("segments"))
RULES = Table("rules", _rules, optional=("rows_needed",))
LEADERBOARD = Table(
    "leaderboard",
    _entries,
    ("test_set", "rank"),
    optional=("dataset", "split", "pending", "better_version"),
    page_sizes={"limit": _ALL, "boards": _ALL},
    hashes=_HASHES,
)
SUMMARY = Table(
    "summary",
    _groups,
    ("metric",),
    optional=("split", "undefined", "dropped", "pending", "earlier_steps"),
    key_first=True,
)
HISTORY = Table(
    "history", _points, ("name", "split", "metric"), optional=("split", "pending", "note"), hashes=_HASHES
)
DRIFT = Table(
    "drift",
    _listed("columns", *_DRIFT),
    _DRIFT,
    optional=("split", "where", "kind", "since"),
    printed=("name", "split", "where", "column", "drifted", "kind", "since"),
)
MODELS = Table(
    "models",
    _models,
    ("name", "split", "state"),
    optional=("split", "since", "cause", "drifted", "pending", "baseline_from", "error"),
    page_sizes={},
)
POST = Table("post", lambda reply, _: [only(reply, *_POST_COUNTS)] if "added" in reply else [])
POSTS = Table(
    "posts",
    _listed("posts"),
    printed=("id", "created_at", "dataset", "split", "correct", *_POST_COUNTS, "by"),
    optional=("split", "correct", "by"),
)
WATCHES = Table("watches", _watches)
ALERTS = Table("alerts", _listed("alerts"), optional=("error",))
DEFINITION = Table("metric", lambda reply, _: [only(reply, *_DEFINITION)], optional=("unit",))
DEFINITIONS = Table("metrics", _listed("metrics", *_DEFINITION), optional=("unit",))
