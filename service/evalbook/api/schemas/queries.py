"""The request schema of each question in protocol/parameters.py, and the checks that span its parameters."""

from typing import Any

from marshmallow import Schema, ValidationError, fields, pre_load, validates_schema

from evalbook import times
from evalbook.api.schemas import fields as f
from evalbook.api.schemas.inputs import InProject
from evalbook.protocol import limits, parameters


def _schema(name: str, question: parameters.Parameters, base: type[Schema] = InProject) -> type[Schema]:
    return base.from_dict(f.of_each(question), name=name)


class _RunChecks(InProject):
    @validates_schema
    def check_report_only(self, query: dict[str, Any], **_: Any) -> None:
        shaping = query.keys() - {"project", "split", "dataset", "revision", "format", "confidence"}
        if shaping and query.get("format") != "html":
            raise ValidationError(
                "It shapes a report. Add format=html, or ask for the metrics.", min(shaping)
            )


class _WatchChecks(InProject):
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

    @validates_schema
    def check_stale_after(self, given: dict[str, Any], **_: Any) -> None:
        if given.get("stale_after", "never") == "never":
            return
        if not times.span(given["stale_after"]):
            raise ValidationError("Must be a span such as 3s, 90m, 36h, 2d or 1w, or `never`.", "stale_after")
        if "every" not in given:
            raise ValidationError("Only a watch by period tells of silence. Add `every`.", "stale_after")


RunQuery = _schema("RunQuery", parameters.RUN, _RunChecks)
RunsQuery = _schema("RunsQuery", parameters.RUNS)
ResolveQuery = _schema("ResolveQuery", parameters.RESOLVE)
ExplainQuery = _schema("ExplainQuery", parameters.EXPLAIN)
MetricsQuery = _schema("MetricsQuery", parameters.METRICS)
PairsQuery = _schema("PairsQuery", parameters.PAIRS)
PairFileQuery = _schema("PairFileQuery", parameters.PAIR_FILE)
PlotQuery = _schema("PlotQuery", parameters.PLOT)
ScatterQuery = _schema("ScatterQuery", parameters.SCATTER)
CompareQuery = _schema("CompareQuery", parameters.COMPARE)
ComparePairsQuery = _schema("ComparePairsQuery", parameters.COMPARE_PAIRS)
ComparePlotQuery = _schema("ComparePlotQuery", parameters.COMPARE_PLOT)
SegmentsQuery = _schema("SegmentsQuery", parameters.SEGMENTS)
LeaderboardQuery = _schema("LeaderboardQuery", parameters.LEADERBOARD)
SummaryQuery = _schema("SummaryQuery", parameters.SUMMARY)
HistoryQuery = _schema("HistoryQuery", parameters.HISTORY)
DriftQuery = _schema("DriftQuery", parameters.DRIFT)
ModelsQuery = _schema("ModelsQuery", parameters.MODELS)
AlertsQuery = _schema("AlertsQuery", parameters.ALERTS)
PostsQuery = _schema("PostsQuery", parameters.POSTS)
PostFileQuery = _schema("PostFileQuery", parameters.POST_FILE)
WatchRequest = _schema("WatchRequest", parameters.WATCH, _WatchChecks)
GateRule = _schema("GateRule", parameters.GATE_RULE, Schema)
GateRequest = InProject.from_dict(
    {
        **f.of_each(parameters.GATE),
        **f.of_each(parameters.GATE_SIDES, allow_none=True),
        "rules": fields.List(
            fields.Nested(GateRule), required=True, validate=f.Longest(limits.GATE_RULES, "rules", 1)
        ),
    },
    name="GateRequest",
)
