"""A run's metrics with their intervals, and the working behind them."""

from evalbook.analysis.working import work_out
from evalbook.domain.evaluation import Evaluation, Explanation, Working
from evalbook.domain.questions import MetricsQuestion, Slicing
from evalbook.reports import sentences
from evalbook.reports.steps import steps_of
from evalbook.services import references
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.compare import sets
from evalbook.services.stored_columns import StoredColumns


def run_metrics(
    caller: Caller, reference: str, question: MetricsQuestion, slicing: Slicing | None = None
) -> Evaluation:
    return sets.evaluate(caller, [references.finished(caller, reference)], question, slicing)


def explain(caller: Caller, reference: str, where: str | None = None) -> Explanation:
    run, database = references.finished(caller, reference), caller.database
    working = cached(
        database, [run], ["explain", where], Working, lambda: work_out(StoredColumns(database, run), where)
    )
    readings = sentences.readings(working, run.labels.unit)
    return Explanation(
        **vars(working), unit=run.labels.unit, readings=readings, steps=steps_of(working, readings)
    )
