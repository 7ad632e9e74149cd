"""A run's metrics with their intervals, and the working behind them."""

from dataclasses import replace

import numpy as np

from evalbook.domain.evaluation import Evaluation, Explanation, SlicePage, Working
from evalbook.domain.questions import CompareQuestion, MetricsQuestion, Slicing, averaged_columns
from evalbook.errors import Invalid
from evalbook.metrics import formulas, terms
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition, Span
from evalbook.metrics.registry import BUILT_IN, Catalogue
from evalbook.metrics.scorer import Scorer
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Floats, narrowed
from evalbook.out_of_core.groupings import Codes
from evalbook.pair_queries import slicing
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.selection import chosen_metrics, matching
from evalbook.reports import sentences
from evalbook.reports.steps import steps_of
from evalbook.services.cache import cached
from evalbook.services.caller import Caller
from evalbook.services.compare import comparison, sets
from evalbook.services.compare.sets import RunsByTestSet, by_test_set
from evalbook.services.inspect import scores
from evalbook.services.inspect.scores import NO_ACTUALS, finite, of_slice, stored_scores, unscored
from evalbook.services.models import table

_SHOWN_ROWS = 10
_SUMS = {
    "sum_error": terms.error,
    "sum_abs_error": terms.abs_error,
    "ssr": terms.squared_error,
    "sum_actual": terms.actual,
    "sst": terms.variance(terms.actual),
}


def try_formula(caller: Caller, reference: str, formula: str) -> Evaluation:
    """A formula's value on one run. Nothing is stored, not even in the cache."""
    run = table.find(caller, reference)
    metric = formulas.define("formula", formula, known=caller.metrics_of(run.project))
    if not run.n:
        raise Invalid("no_actuals", "This run has no actuals yet. Try the formula on one that has.")
    matched = RunsByTestSet(by_test_set([run]))
    return scores.evaluate(
        matched.alone(caller), MetricsQuestion([metric.name]), BUILT_IN.including([metric])
    )


def run_metrics(
    caller: Caller,
    reference: str,
    question: MetricsQuestion,
    slicing: Slicing | None = None,
    revision: int | None = None,
) -> Evaluation:
    run, where = table.select(caller, reference, question.where, revision)
    question = replace(question, where=where)
    if run.n:
        found = sets.evaluate(caller, [run], question, slicing)
    else:
        found = _waiting(table.columns_of(caller.database, run), question, slicing, caller.metrics)
    asked = CompareQuestion(where=where, **question.aggregation)
    found.pending = comparison.pending_within(caller, [run], asked)
    found.sum_by = list(averaged_columns(question.sum_by)) or None
    found.pruned_before = run.pruned_before
    return found


def _waiting(
    columns: Columns, question: MetricsQuestion, slicing: Slicing | None, catalogue: Catalogue
) -> Evaluation:
    """The answer for a run that has no actuals yet. A misspelled column is refused as it will be later."""
    matching(columns, question.where)
    for field in [*question.aggregated_columns, *(slicing.by if slicing else ())]:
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
    run, where = table.select(caller, reference, where, revision)
    asked = ["explain", MetricsQuestion(where=where)]
    working = cached(
        caller,
        [run],
        asked,
        Working,
        lambda: work_out(table.columns_of(caller.database, run), where, caller.metrics),
    )
    readings = sentences.readings(working, run.labels.unit)
    return Explanation(
        **vars(working),
        unit=run.labels.unit,
        readings=readings,
        steps=steps_of(working, readings),
        pending=table.pending_within(caller, run, where),
    )


@np.errstate(all="ignore")
def work_out(columns: Columns, where: str | None, catalogue: Catalogue) -> Working:
    rows = matching(columns, where)
    if not columns.n:
        nothing = dict.fromkeys([*_SUMS, "total_weight", "mean_actual"])
        weighted = bool(columns.roles.weight)
        return Working(
            **vars(stored_scores(columns, catalogue).scores),
            n=0,
            weighted=weighted,
            output=None,
            sums=nothing,
            rows=[],
        )
    output = None
    if columns.roles.output:
        # Sums over several outputs would mix their units, so the working is that of the first.
        levels = slicing.by_value(columns.stored(columns.roles.output))
        grouping = levels.grouping
        first = int(np.flatnonzero(grouping.counts(rows)).min(initial=grouping.count - 1))
        rows, output = (
            narrowed(rows, grouping.lookup(np.arange(grouping.count) == first)),
            levels.label(first),
        )
    pairs = columns.pairs()
    scorer = Scorer(pairs, Partition(columns.n, pairs.weight, rows=rows))
    sums = _sums(scorer)
    scores = of_slice(scorer.score(catalogue.available(quantiles=bool(pairs.quantiles), stored_only=True)))
    shown = np.arange(min(columns.n, _SHOWN_ROWS)) if rows is None else rows.rows[:_SHOWN_ROWS]
    return Working(
        metrics=scores.metrics,
        undefined=scores.undefined,
        n=columns.n if rows is None else len(rows),
        weighted=pairs.weight is not None,
        output=output,
        sums=sums,
        rows=_rows(pairs, shown),
    )


def _sums(scorer: Scorer) -> dict[str, float | None]:
    weights = scorer.pairs.weight

    def add(totals: Floats, span: Span) -> None:
        block = scorer.block(span)
        weight = np.ones(len(block(terms.actual))) if weights is None else span.take(weights)
        totals += [*((block(term) * weight).sum() for term in _SUMS.values()), weight.sum()]

    sums = dict(zip([*_SUMS, "total_weight"], scorer.partition.totals((len(_SUMS) + 1,), add), strict=True))
    sums["mean_actual"] = np.float64(sums["sum_actual"]) / sums["total_weight"]
    return {name: finite(total) for name, total in sums.items()}


def _rows(pairs: Pairs, shown: Codes) -> list[dict[str, float | None]]:
    actual, predicted = chunked.take(pairs.actual, shown), chunked.take(pairs.predicted, shown)
    errors = predicted - actual
    columns = {"actual": actual, "predicted": predicted, "error": errors}
    columns |= {"residual": 0 - errors, "abs_error": np.abs(errors), "squared_error": errors**2}
    if pairs.weight is not None:
        columns["weight"] = chunked.take(pairs.weight, shown)
    return [{name: finite(column[row]) for name, column in columns.items()} for row in range(len(shown))]
