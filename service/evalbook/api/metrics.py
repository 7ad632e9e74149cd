"""Routes for the catalogue of metrics, and for those of one run."""

from typing import Any

from evalbook.api import questions
from evalbook.api.routing import Routes
from evalbook.api.schemas.actuals import RevisedMetrics, RevisedRows
from evalbook.api.schemas.replies.evaluation import CatalogueSchema, ExplanationSchema, MetricsSchema
from evalbook.domain.evaluation import Evaluation, Explanation
from evalbook.scoring.metrics import REGISTRY, Metric
from evalbook.services.caller import Caller
from evalbook.services.inspect import metrics

route = Routes("metrics", "What the metrics mean, and their values on a run.")


@route("GET", "/metrics", CatalogueSchema)
def list_metrics(caller: Caller) -> dict[str, list[Metric]]:
    """The catalogue of metrics"""
    return {"metrics": list(REGISTRY.values())}


@route("GET", "/runs/<run>/metrics", MetricsSchema, RevisedMetrics)
def read_metrics(caller: Caller, run: str, revision: int | None = None, **query: Any) -> Evaluation:
    """Every metric with its interval, and slices"""
    return metrics.run_metrics(caller, run, questions.for_metrics(query), questions.slicing(query), revision)


@route("GET", "/runs/<run>/explain", ExplanationSchema, RevisedRows)
def explain_run(
    caller: Caller, run: str, where: str | None = None, revision: int | None = None
) -> Explanation:
    """The working, step by step and in plain words"""
    return metrics.explain(caller, run, where, revision)
