"""A run's metrics with their intervals, and the working behind them."""

from evalbook.domain.evaluation import Evaluation, Explanation, SlicePage, Working
from evalbook.domain.questions import MetricsQuestion, Slicing
from evalbook.errors import Invalid
from evalbook.metrics import formulas
from evalbook.metrics.registry import BUILT_IN, Catalogue
from evalbook.pair_queries.selection import chosen_metrics, matching
from evalbook.reports import sentences
from evalbook.reports.steps import steps_of
from evalbook.services import references
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.compare import sets
from evalbook.services.compare.sets import Lineup, by_test_set
from evalbook.services.inspect import scores
from evalbook.services.inspect.explanation import work_out
from evalbook.services.inspect.scores import NO_ACTUALS, unscored
from evalbook.services.stored_columns import StoredColumns


def try_formula(caller: Caller, reference: str, formula: str) -> Evaluation:
    """Stores nothing, not even in the cache."""
    run = references.finished(caller, reference)
    metric = formulas.define("formula", formula)
    if not run.n:
        raise Invalid("no_actuals", "This run has no actuals yet. Try the formula on one that has.")
    lineup = Lineup(by_test_set([run]))
    return scores.evaluate(lineup.alone(caller), MetricsQuestion([metric.name]), BUILT_IN.including([metric]))


def run_metrics(
    caller: Caller,
    reference: str,
    question: MetricsQuestion,
    slicing: Slicing | None = None,
    revision: int | None = None,
) -> Evaluation:
    run = references.finished(caller, reference, revision)
    if run.n:
        found = sets.evaluate(caller, [run], question, slicing)
    else:
        found = _waiting(StoredColumns(caller.database, run), question, slicing, caller.metrics)
    found.pending = run.pending
    return found


def _waiting(
    columns: StoredColumns, question: MetricsQuestion, slicing: Slicing | None, catalogue: Catalogue
) -> Evaluation:
    """The answer for a run that has no actuals yet. A misspelled column is refused as it will be later."""
    matching(columns, question.where)
    for field in slicing.by if slicing else ():
        columns.find(field)
    quantiles = bool(columns.roles.quantiles)
    wanted = chosen_metrics(
        question.metrics, catalogue.available(quantiles=quantiles), catalogue, quantiles=quantiles
    )
    scores = unscored((metric.name for metric in wanted), NO_ACTUALS)
    return Evaluation(
        scores.metrics,
        scores.undefined,
        n=0,
        intervals=dict.fromkeys(scores.metrics),
        confidence=question.uncertainty.confidence,
        method=NO_ACTUALS,
        page=SlicePage([], 0, None) if slicing else None,
    )


def explain(
    caller: Caller, reference: str, where: str | None = None, revision: int | None = None
) -> Explanation:
    run, database = references.finished(caller, reference, revision), caller.database
    asked = ["explain", MetricsQuestion(where=where)]
    working = cached(
        caller, [run], asked, Working, lambda: work_out(StoredColumns(database, run), where, caller.metrics)
    )
    readings = sentences.readings(working, run.labels.unit)
    return Explanation(
        **vars(working),
        unit=run.labels.unit,
        readings=readings,
        steps=steps_of(working, readings),
        pending=run.pending,
    )
