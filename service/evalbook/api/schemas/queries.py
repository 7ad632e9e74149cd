"""Schemas for the questions that callers ask."""

from typing import Any

from marshmallow import Schema, ValidationError, fields, pre_load, validate, validates_schema

from evalbook.api.schemas import fields as f
from evalbook.api.schemas.fields import Largest, Longest, OneOrMore, Whole
from evalbook.api.schemas.inputs import AmongRuns, InProject
from evalbook.pair_queries import clocks
from evalbook.protocol import limits
from evalbook.protocol.limits import Limit


def _reference(about: str, **options: Any) -> fields.String:
    return f.text(limits.REFERENCE_CHARS, about, **options)


def page_size(limit: Limit, default: int, what: str) -> Whole:
    return Whole(load_default=default, validate=Largest(limit, f"{what} on a page"))


def field_list(limit: Limit, about: str, **options: Any) -> OneOrMore:
    return OneOrMore(
        f.text(limits.REFERENCE_CHARS),
        validate=Longest(limit, "fields"),
        metadata=f.described(about),
        **options,
    )


def _field(about: str) -> fields.String:
    return f.text(limits.REFERENCE_CHARS, about)


class _Where(Schema):
    where = f.text(limits.WHERE_CHARS, "A filter, such as `rmse < 5 and params.depth in (3, 9)`.")


class _Sorted(Schema):
    sort = f.text(limits.WHERE_CHARS, "A field; a leading `-` for descending.")
    cursor = fields.String(metadata=f.described("The `next` of the page before."))


class Deciding(Schema):
    metric = f.text(about="The metric that decides.", load_default="rmse")


class _AveragedColumns(OneOrMore):
    """One column loads as text and several as a tuple, which is how replies show them."""

    def _deserialize(self, value: Any, *args: Any, **options: Any) -> Any:
        names = tuple(filter(None, super()._deserialize(value, *args, **options)))
        limits.SLICE_COLUMNS.enforce(len(names), "columns to average by", "Use fewer.")
        return names[0] if len(names) == 1 else names or None


class Averaged(Schema):
    average_by = _AveragedColumns(
        f.text(limits.REFERENCE_CHARS),
        metadata=f.described(
            "Take the mean of the metric over a column's values, or several's combinations."
        ),
    )


class Confidence(Schema):
    confidence = fields.Float(load_default=0.95, validate=validate.Range(0.5, 0.999999))


class Dependence(Confidence):
    group = _field("Overrides the runs' `group` role. Empty: none.")
    time = _field("Overrides the runs' `time` role. Empty: none.")
    horizon = Whole(
        validate=Largest(limits.HORIZON, "steps of horizon"),
        metadata=f.described("Selects the Diebold-Mariano test."),
    )
    variance = f.choice("acf", "bartlett", about="The variance of the Diebold-Mariano test.")


def _check_zone(name: str) -> None:
    if not clocks.is_zone(name):
        raise ValidationError(
            "Not a time zone. Give a name such as Europe/Berlin, or an offset such as +05:30."
        )


class Zoned(Schema):
    zone = fields.String(
        validate=[validate.Length(1, 64), _check_zone],
        metadata=f.described("The calendar's time zone, such as `Europe/Berlin`. Default: UTC."),
    )


class By(Zoned):
    by = field_list(limits.SLICE_COLUMNS, "Slice by these columns.")
    bins = Whole(
        validate=Largest(limits.BINS, "bins", 0), metadata=f.described("For numbers and dates; 0 for none.")
    )


class _Shared(Schema):
    rows = f.choice("all", "shared", about="`shared` compares on the ids that both runs have.")


class _Duo(AmongRuns, _Where, _Shared):
    a = _reference("The baseline.", required=True)
    b = _reference("The challenger.", required=True)


def _search(name: str, **options: Any) -> fields.String:
    return f.text(
        limits.WHERE_CHARS, f"Instead of `{name}`: all runs that pass this filter, as a set.", **options
    )


class _Sides(AmongRuns, _Where, _Shared):
    a = _reference("The baseline.")
    b = _reference("The challenger.")
    a_runs = _search("a")
    b_runs = _search("b")


class Resolve(AmongRuns):
    run = _reference("A reference, which here may hold a slash.", required=True)


class RunSearch(AmongRuns, _Where, _Sorted):
    limit = page_size(limits.RUNS_PAGE, 50, "runs")


class Rows(AmongRuns, _Where):
    pass


class PairsQuery(Rows, _Sorted):
    # A declared default would be sent by generated clients, also when they ask for a file.
    limit = Whole(
        validate=Largest(limits.PAIRS_PAGE, "pairs on a page"), metadata=f.described("Default: 100.")
    )
    format = f.choice("json", "csv", "parquet", about="`csv` and `parquet` send all stored columns and rows.")


class MetricsQuery(Rows, _Sorted, Averaged, Dependence, By):
    metrics = field_list(limits.COLUMNS, "Only these metrics, or `all`.")
    limit = page_size(limits.SLICES_PAGE, 1000, "slices")


class CompareQuery(_Sides, MetricsQuery, Deciding):
    pass


class ComparePairsQuery(_Duo, _Sorted):
    sort = f.text(
        limits.WHERE_CHARS,
        "`-delta` for the rows that got worse most, `delta` for better.",
        load_default="-delta",
    )
    limit = page_size(limits.PAIRS_PAGE, 100, "pairs")


class SegmentsQuery(_Sides, Deciding, Dependence):
    by = field_list(limits.COLUMNS, "The features to search. Default: all.")
    limit = page_size(limits.SEGMENTS, 10, "segments")


class PlotQuery(Rows):
    x = _field("A column, or `error`, `residual` or `abs_error`.")


class ScatterQuery(PlotQuery):
    y = _field("The same, for the vertical axis.")


class ComparePlotQuery(_Duo, PlotQuery):
    pass


class GateRule(_Where, Averaged, By):
    metric = f.text(required=True)
    veto_by = field_list(limits.SLICE_COLUMNS, "Like `by`, but a slice counts only if it fails.")
    max = fields.Float()
    min = fields.Float()
    max_worsening = fields.Float(
        validate=validate.Range(-1, 1e6), metadata=f.described("A fraction of the baseline's value.")
    )
    max_worsening_absolute = fields.Float()
    min_rows = Whole(validate=validate.Range(0), metadata=f.described("Pass over slices with fewer rows."))


class GateRequest(AmongRuns, Dependence, _Shared):
    candidate = _reference("The run to judge.", allow_none=True)
    candidate_runs = _search("candidate", allow_none=True)
    baseline_runs = _search("baseline", allow_none=True)
    baseline = _reference("The run that it may not fall behind.", allow_none=True)
    allow_pending = fields.Boolean(metadata=f.described("Judge on the actuals that have come so far."))
    rules = fields.List(
        fields.Nested(GateRule), required=True, validate=Longest(limits.GATE_RULES, "rules", 1)
    )


class _ManyRuns(Rows, Deciding, Averaged):
    limit = page_size(limits.RUNS_PAGE, 1000, "entries")


class LeaderboardQuery(_ManyRuns, Confidence, By):
    baseline = f.text(limits.REFERENCE_CHARS, "A name, a set's key or a run. Gives each entry's `skill`.")
    boards = page_size(limits.RUNS_PAGE, 50, "boards")
    entries = f.choice(
        "latest", "all", about="Each name's latest version, or every run.", load_default="latest"
    )
    group_by = field_list(
        limits.SORT_FIELDS, "Rank the sets of runs that share these, such as `params.depth`."
    )


class SummaryQuery(_ManyRuns):
    group_by = field_list(limits.SORT_FIELDS, "Such as `name` or `params.depth`.", load_default=["name"])


class TimelineFields(Zoned):
    every = f.choice("day", "week", "month", "quarter", about="Pools the rows into calendar periods.")
    x = f.choice("evaluated_at", "step", about="What orders the runs. `step` gives a learning curve.")
    by = f.text(limits.REFERENCE_CHARS, "A column of the rows. Each of its values gets a series.")


class HistoryQuery(_ManyRuns, Confidence, TimelineFields):
    name = field_list(limits.COLUMNS, "One or several. Default: every name.")
    cursor = fields.String(metadata=f.described("The `next` of the page before, for older points."))


class WatchRequest(Rows, Deciding, Averaged, TimelineFields):
    class Meta:
        exclude = ("x",)  # A learning curve is not a course in time.

    name = f.OneOrMore(
        f.name(),
        validate=f.Longest(limits.WATCH_NAMES, "names"),
        metadata=f.described("One or several. Default: every name."),
    )
    min_worsening = fields.Float(
        validate=validate.Range(0, 1e6),
        metadata=f.described("A fraction of the value before. Default: any degradation fires."),
    )
    max = fields.Float(metadata=f.described("Fires while the newest point that decides is above this."))
    min = fields.Float(metadata=f.described("Fires while it is below this."))
    webhook = f.text(limits.WEBHOOK_CHARS, "Alerts are posted to this URL, if the server lists its host.")

    @pre_load
    def drop_nulls(self, given: Any, **_: Any) -> Any:
        """Replies show an absent setting as null, so null must mean that here too."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None or name not in self.fields}

    @validates_schema
    def check_bounds(self, given: dict[str, Any], **_: Any) -> None:
        if "min" in given and "max" in given and given["min"] > given["max"]:
            raise ValidationError("Must not be above `max`, or the watch would always fire.", "min")


class AlertsQuery(InProject):
    watch = f.text(about="Only the alerts of this watch.")
    limit = page_size(limits.ALERTS_PAGE, 100, "alerts")
    cursor = fields.String(metadata=f.described("The `next` of the page before, for older alerts."))
