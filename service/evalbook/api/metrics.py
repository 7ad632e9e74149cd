"""Routes for the catalogue of metrics, and for those of one run."""

from typing import Any

from evalbook.api import questions
from evalbook.api.parsing import checked_name
from evalbook.api.routing import Routes
from evalbook.api.schemas import queries
from evalbook.api.schemas.inputs import MetricRequest
from evalbook.api.schemas.replies import listing
from evalbook.domain.evaluation import Definition, Evaluation, Explanation
from evalbook.metrics.registry import Metric
from evalbook.protocol import tables
from evalbook.services.caller import Caller
from evalbook.services.inspect import metrics, own_metrics

metric_routes = Routes("metrics", "What the metrics mean, and their values on a run.")


@metric_routes("GET", "/metrics", listing("Catalogue", metrics=Definition))
def list_metrics(caller: Caller) -> dict[str, list[Definition]]:
    """The catalogue of metrics: those built in, and the project's own"""
    return {"metrics": [_definition(metric) for metric in caller.metrics.values()]}


@metric_routes("PUT", "/metrics/<path:metric>", Definition, body=MetricRequest)
def define_metric(caller: Caller, metric: str, body: dict[str, Any]) -> Definition:
    """Define a metric of the project, or replace it

    Old runs get it in the background. A search that uses it waits for them.
    """
    caller = caller.narrowed(body)
    return _definition(own_metrics.define_metric(caller, checked_name("metric", metric), **body))


@metric_routes("GET", "/metrics/<path:metric>", Definition)
def read_metric(caller: Caller, metric: str) -> Definition:
    """The definition of one metric"""
    return _definition(own_metrics.read_metric(caller, checked_name("metric", metric)))


@metric_routes("DELETE", "/metrics/<path:metric>", None)
def delete_metric(caller: Caller, metric: str) -> None:
    """Delete a metric of the project"""
    own_metrics.delete_metric(caller, checked_name("metric", metric))


@metric_routes("GET", "/runs/<run>/metrics", Evaluation, queries.MetricsQuery, table=tables.METRICS)
def read_metrics(caller: Caller, run: str, revision: int | None = None, **query: Any) -> Evaluation:
    """Every metric with its interval, and slices"""
    return metrics.run_metrics(caller, run, questions.for_metrics(query), questions.slicing(query), revision)


@metric_routes("GET", "/runs/<run>/explain", Explanation, queries.ExplainQuery)
def explain_run(
    caller: Caller, run: str, where: str | None = None, revision: int | None = None
) -> Explanation:
    """The working, step by step and in plain words"""
    return metrics.explain(caller, run, where, revision)


def _definition(metric: Metric) -> Definition:
    return Definition(
        metric.name,
        metric.label,
        metric.formula,
        unit=metric.own_unit if metric.own else metric.unit,
        own=metric.own,
        better=metric.better,
        undefined=[each.reason for each in (metric.requires, *metric.undefined_if) if each],
        needs_quantiles=metric.of_quantiles,
        searchable=metric.stored,
    )
