"""The sums that lead from a run's errors to its MAE, MSE, RMSE and R²."""

import numpy as np

from evalbook.analysis import slicing
from evalbook.analysis.columns import Columns
from evalbook.analysis.scores import finite, of_slice, stored_scores
from evalbook.analysis.selection import matching
from evalbook.domain.evaluation import Working
from evalbook.scoring import metrics, terms
from evalbook.scoring.pairs import Codes, Pairs
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import Scorer

_SHOWN_ROWS = 10
_SUMS = {
    "sum_error": terms.error,
    "sum_abs_error": terms.abs_error,
    "ssr": terms.squared_error,
    "sum_actual": terms.actual,
    "sst": terms.square(terms.centred(terms.actual)),
}


@np.errstate(all="ignore")
def work_out(columns: Columns, where: str | None) -> Working:
    rows = matching(columns, where)
    if not columns.n:
        nothing = dict.fromkeys([*_SUMS, "total_weight", "mean_actual"])
        weighted = bool(columns.roles.weight)
        return Working(
            **vars(stored_scores(columns)), n=0, weighted=weighted, output=None, sums=nothing, rows=[]
        )
    output = None
    if columns.roles.output:
        # Sums over several outputs would mix their units, so the working is that of the first.
        levels = slicing.by_value(columns.series(columns.roles.output))
        rows = np.arange(columns.n) if rows is None else rows
        first = int(levels.grouping.codes[rows].min(initial=levels.grouping.count - 1))
        rows, output = rows[levels.grouping.codes[rows] == first], levels.label(first)
    pairs = columns.pairs()
    scorer = Scorer(pairs, Partition(columns.n, pairs.weight, rows=rows))
    sums = _sums(scorer)
    scores = of_slice(scorer.score(metrics.available(quantiles=bool(pairs.quantiles), stored_only=True)))
    shown = np.arange(min(columns.n, _SHOWN_ROWS)) if rows is None else rows[:_SHOWN_ROWS]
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
    sums = dict.fromkeys([*_SUMS, "total_weight"], 0.0)
    weights = scorer.pairs.weight
    for block in scorer.blocks():
        weight = np.ones(len(block(terms.actual))) if weights is None else block.take(weights)
        sums["total_weight"] += weight.sum()
        for name, term in _SUMS.items():
            sums[name] += (block(term) * weight).sum()
    sums["mean_actual"] = np.float64(sums["sum_actual"]) / sums["total_weight"]
    return {name: finite(total) for name, total in sums.items()}


def _rows(pairs: Pairs, shown: Codes) -> list[dict[str, float | None]]:
    errors = pairs.predicted[shown] - pairs.actual[shown]
    table = {"actual": pairs.actual[shown], "predicted": pairs.predicted[shown], "error": errors}
    table |= {"residual": 0 - errors, "abs_error": np.abs(errors), "squared_error": errors**2}
    if pairs.weight is not None:
        table["weight"] = pairs.weight[shown]
    return [{name: finite(column[row]) for name, column in table.items()} for row in range(len(shown))]
