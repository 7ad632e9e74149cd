"""Which rows account for a metric being worse after some point than before it?"""

import numpy as np
from numpy.typing import NDArray

from evalbook.domain.history import Shift
from evalbook.formats.kinds import MOMENTS
from evalbook.metrics import terms
from evalbook.metrics.registry import Metric
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Floats, narrowed
from evalbook.out_of_core.groupings import Grouping
from evalbook.services.compare.segments import Searchable, sample_partition, searchable
from evalbook.services.inspect.scores import ScoredSet, finite
from evalbook.statistics.segment_search import FEWEST_ROWS

_MOST_FEATURES = 20
_MOST_SHIFTS = 3
_LEAST_EXCESS = 0.15  # By which a segment's share of the change must pass its share of the rows.


def can_explain(metric: Metric) -> bool:
    """Only a metric that follows the mean of one loss has parts that add up."""
    own = [term for term in metric.terms if term not in terms.OF_TEST_SET]
    return len(own) == 1 and not metric.quantile and metric.better in ("lower", "higher")


@np.errstate(all="ignore")
def find(scored: ScoredSet, metric: Metric, chosen: Array, is_after: Array) -> list[Shift]:
    """Among the `chosen` rows, the strongest segment of each of the few features that tell most."""
    selection, source = scored.selection, scored.selection.source
    rows = narrowed(selection.rows, chosen)
    partition = sample_partition(selection, scored.weight, rows)
    scorer = scored.scorer(partition)
    losses = partition.gather(lambda span: scorer.block(span)(metric.terms[0]))
    weights, after = partition.gather(partition.shares), partition.gather(lambda span: span.take(is_after))
    if after.all() or not after.any() or not np.isfinite(losses).all():
        return []
    weights /= np.where(after, weights[after].sum(), weights[~after].sum())
    excess = (losses - losses[~after] @ weights[~after]) * weights
    roles = source.roles
    barred = {"actual", *roles.scored, *roles.scales, roles.time, *(roles.id if len(roles.id) == 1 else ())}
    names = [name for name, kind in source.kinds.items() if name not in barred and kind not in MOMENTS]
    columns = [each for name in names[:_MOST_FEATURES] if (each := searchable(source.field(name), partition))]
    tests = sum(len(each.feature.ranges) for each in columns)
    found = [(*best, each) for each in columns if (best := _strongest(each, after, excess, weights, tests))]
    shifts = []
    for _, share, index, column in sorted(found, key=lambda each: -each[0])[:_MOST_SHIFTS]:
        halves = Grouping(chunked.mapped(lambda own: own.view(np.uint8), is_after), 2)
        by_half = selection.partition(scored.weight, halves, column.rows(index, rows))
        before_value, after_value = map(finite, scored.scorer(by_half).score([metric])[metric.name].values)
        later = int(by_half.slice_sums(by_half.lengths.astype(np.float64))[1])
        shifts.append(Shift(column.where(index), later, before_value, after_value, share))
    return shifts


def _strongest(
    column: Searchable, after: NDArray[np.bool_], excess: Floats, weights: Floats, tests: int
) -> tuple[float, float, int] | None:
    """By how much a range's share of the change passes its share of the rows, that share, and the range."""
    from scipy.special import ndtri

    bins, members = column.feature, column.feature.members()

    def sums(values: Floats) -> Floats:
        return np.asarray(members @ np.bincount(bins.codes, values, bins.count))

    change = np.where(after, excess, -excess)
    total = change.sum()
    share, of_rows = sums(change) / total, sums(weights * after)
    # Each row's part in the change, beyond what a change that is the same everywhere would give it.
    uneven = change - total * weights * after
    squares = sums(uneven**2)
    noise = np.sqrt((1 - of_rows) ** 2 * squares + of_rows**2 * (uneven @ uneven - squares)) / total
    beyond = share - of_rows
    is_clear = (beyond > np.maximum(-ndtri(0.05 / tests) * noise, _LEAST_EXCESS)) & (
        sums(after.astype(np.float64)) >= FEWEST_ROWS
    )
    if total <= 0 or not is_clear.any():
        return None
    index = int(np.argmax(np.where(is_clear, beyond, 0)))
    return float(beyond[index]), float(share[index]), index
