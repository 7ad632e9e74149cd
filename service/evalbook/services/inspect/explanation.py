"""The sums that lead from a run's errors to its MAE, MSE, RMSE and R²."""

import numpy as np

from evalbook.domain.evaluation import Working
from evalbook.metrics import terms
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition, Span
from evalbook.metrics.registry import Catalogue
from evalbook.metrics.scorer import Scorer
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Floats, narrowed
from evalbook.out_of_core.groupings import Codes
from evalbook.pair_queries import slicing
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.selection import matching
from evalbook.services.inspect.scores import finite, of_slice, stored_scores

_SHOWN_ROWS = 10
_SUMS = {
    "sum_error": terms.error,
    "sum_abs_error": terms.abs_error,
    "ssr": terms.squared_error,
    "sum_actual": terms.actual,
    "sst": terms.variance(terms.actual),
}


@np.errstate(all="ignore")
def work_out(columns: Columns, where: str | None, catalogue: Catalogue) -> Working:
    rows = matching(columns, where)
    if not columns.n:
        nothing = dict.fromkeys([*_SUMS, "total_weight", "mean_actual"])
        weighted = bool(columns.roles.weight)
        return Working(
            **vars(stored_scores(columns, catalogue)),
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
    table = {"actual": actual, "predicted": predicted, "error": errors}
    table |= {"residual": 0 - errors, "abs_error": np.abs(errors), "squared_error": errors**2}
    if pairs.weight is not None:
        table["weight"] = chunked.take(pairs.weight, shown)
    return [{name: finite(column[row]) for name, column in table.items()} for row in range(len(shown))]
