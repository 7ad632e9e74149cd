"""Where is b worse than elsewhere? Turns columns into features to search, and tests what is proposed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalbook.domain.comparison import Segment, Segments
from evalbook.domain.questions import SegmentSearch
from evalbook.errors import Invalid, quoted
from evalbook.metrics import terms
from evalbook.metrics.partition import Partition
from evalbook.metrics.scorer import blocks_of
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Array, Field, Floats, Subset, narrowed, sampled
from evalbook.out_of_core.groupings import Codes, Grouping
from evalbook.pair_queries import slicing
from evalbook.pair_queries.alignment import AlignedRuns
from evalbook.pair_queries.prediction_columns import Predictions
from evalbook.pair_queries.selection import Selection
from evalbook.pair_queries.slicing import Levels
from evalbook.services.compare.paired_test import PairedSets, per_slice
from evalbook.statistics import inference
from evalbook.statistics.segment_search import FEWEST_ROWS, ROUNDING, BinnedFeature, Search
from evalbook.statistics.variance import Estimator, critical

_BINS = 10
_HEAD_ROWS = 20_000
_MOST_VALUES = 20  # Up to this many distinct numbers are searched one by one.
_MOST_CATEGORIES = 100
_SEARCHED_ROWS = 4_000_000  # Of more, a sample proposes the segments. Each is still tested on all its rows.
_SEARCHED_CELLS = 200_000_000


class Searchable(NamedTuple):
    """A column's levels, its bins for the search, and the level that each bin stands for."""

    levels: Levels
    feature: BinnedFeature
    level_of_bin: Codes

    def where(self, chosen: int) -> str:
        first, last = self.feature.ranges[chosen]
        return self.levels.where(int(self.level_of_bin[first]), int(self.level_of_bin[last]))

    def rows(self, chosen: int, among: Subset | None) -> Subset:
        first, last = self.level_of_bin[list(self.feature.ranges[chosen])]
        codes = self.levels.grouping.codes
        return narrowed(among, chunked.mapped(lambda own: (first <= own) & (own <= last), codes))


def sample_partition(selection: Selection, weight: Array | None, rows: Subset | None) -> Partition:
    """As many of the rows as a search can hold."""
    most = min(_SEARCHED_ROWS, _SEARCHED_CELLS // max(len(selection.source.kinds), 1))
    return selection.partition(weight, rows=sampled(rows, selection.source.n, most))


class _Losses(NamedTuple):
    """Each row's part in how much worse b is, and what that is in proportion to if b is evenly worse."""

    worsening: Floats
    size: Floats


def find(paired: PairedSets, search: SegmentSearch) -> Segments:
    metric, selection, source = paired.metric, paired.selection, paired.selection.source
    partition = sample_partition(selection, paired.weight, selection.rows)
    where, uncertainty = paired.question.where, paired.question.uncertainty
    if metric.quantile or metric.better not in ("lower", "higher"):
        raise Invalid(
            "invalid_metric",
            f"Segments are found from each row's loss, which {metric.name} lacks. Use mae or rmse.",
        )
    named = (_asked_for(source.field(source.find(name))) for name in search.features)
    offered = named if search.features else _describing_columns(paired)
    columns = [each for column in offered if (each := searchable(column, partition))]
    found = Segments(metric.name, [each.levels.field for each in columns], segments=[], candidates=0)
    losses = _row_losses(paired, partition) if columns and partition.size >= 2 * FEWEST_ROWS else None
    if losses is None:
        return found
    proposer = Search([each.feature for each in columns], *losses)
    found.candidates = proposer.candidates
    estimator = selection.estimator(partition)
    found.method = paired.described(estimator.method)
    within = [f"({where})"] if where and where.strip() else []
    unreported = np.ones(partition.size, dtype=bool)
    for proposal, positions in islice(proposer.propose(uncertainty.alpha), 2 * search.limit):
        conditions = [columns[feature].where(chosen) for feature, chosen in proposal]
        segment = " and ".join(within + conditions)
        rows = selection.rows
        for feature, chosen in proposal:
            rows = columns[feature].rows(chosen, rows)
        tested_rows = paired.partition(rows)
        difference = paired.difference(tested_rows)
        tests = proposer.tests(len(proposal))
        (tested,) = per_slice(difference, uncertainty.alpha, tests)
        if tested.better != "a" or not tested.is_significant(uncertainty.confidence):
            continue
        inside = np.zeros(partition.size, dtype=bool)
        inside[positions] = True
        least_t = critical(difference.freedom, uncertainty.alpha / tests)[0]
        if _stands_out(estimator, partition, losses, inside & unreported, ~inside & unreported, least_t):
            unreported &= ~inside
            found.segments.append(Segment(**vars(tested), where=segment, n=len(rows or ())))
        if len(found.segments) == search.limit:
            break
    return found


@np.errstate(all="ignore")
def _stands_out(
    estimator: Estimator,
    partition: Partition,
    losses: _Losses,
    inside: NDArray[np.bool_],
    rest: NDArray[np.bool_],
    least_t: float,
) -> bool:
    """Whether b is worse by a larger share inside than in the rest, allowing for dependent rows."""
    gap, level, influences = 0.0, 0.0, np.zeros(partition.size)
    for sign, rows in ((1, inside), (-1, rest)):
        worsening, size = losses.worsening[rows], losses.size[rows]
        if total := size.sum():  # Where both runs are perfect, b is no worse.
            level = worsening.sum() / total
            gap += sign * level
            influences[rows] = sign * (worsening - level * size) / total
    totals = partition.totals(
        (estimator.width,), lambda own, span: estimator.adder(span)(own, influences[span.positions])
    )
    return bool(gap > least_t * np.sqrt(estimator.finish(totals).value[0]) + ROUNDING * abs(level))


def _asked_for(column: Field) -> Field:
    if _names_single_rows(head := column[:_HEAD_ROWS]):
        raise Invalid(
            "invalid_column",
            f"Most rows have a {quoted(head.name)} of their own, so it forms no segments. Name another in"
            " `by`.",
        )
    return column


def _names_single_rows(head: pl.Series) -> bool:
    return head.dtype == pl.String and head.n_unique() > _HEAD_ROWS // 2


def _describing_columns(paired: PairedSets) -> Iterator[Field]:
    source, roles = paired.selection.source, paired.selection.source.roles
    fields = [field for field in _features(paired.aligned[0]) if field in source.kinds]
    predictions = Predictions([*paired.a.repeats, *paired.b.repeats], paired.selection.rows, fields)
    for field in fields:
        column = source.field(field)
        if field in (roles.group, roles.time, *roles.id) or not predictions.include(field, column):
            yield column


def _features(aligned: AlignedRuns) -> list[str]:
    """The columns that describe a row, leaving out any that differ between the runs, as errors do."""
    barred: set[str | None] = set()
    for roles in (aligned.a.roles, aligned.b.roles):
        barred |= {*roles.scored, *roles.scales}
        if len(roles.id) == 1:
            barred.add(roles.id[0])
    barred.discard(aligned.roles.time)
    return [
        field
        for field, holder in aligned.holders.items()
        if holder.stored_fields[field] == field and field not in barred and _same_in_both(aligned, field)
    ]


def _same_in_both(aligned: AlignedRuns, name: str) -> bool:
    a, b = aligned.a, aligned.b
    if name not in a.names or name not in b.names:
        return True
    if not aligned.reordering and a.content([name]) == b.content([name]):
        return True
    rows = np.arange(min(a.n, 2000)) if aligned.rows is None else aligned.rows.rows[:2000]
    in_b = chunked.take(aligned.reordering.in_b, rows) if aligned.reordering else rows
    first, second = a.take(name, rows), b.take(name, in_b)
    kind = pl.Float32 if first.dtype.is_numeric() and second.dtype.is_numeric() else pl.String
    return first.cast(kind).equals(second.cast(kind))


def searchable(column: Field, partition: Partition) -> Searchable | None:
    head = column[:_HEAD_ROWS]
    ordered, many = head.dtype.is_numeric() or head.dtype.is_temporal(), head.n_unique()
    if _names_single_rows(head):
        return None
    # Whole numbers may be codes, such as a store's, so they are also searched one by one.
    few = _MOST_CATEGORIES if head.dtype == pl.Int64 else _MOST_VALUES
    levels = slicing.by_bin(column, few if many <= few else _BINS)
    grouping = partition.arrange_codes(levels.grouping)
    counts = grouping.counts()
    kept = np.arange(grouping.count)
    if not ordered:
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
        place = np.full(grouping.count, len(kept), dtype=np.uint8)
        place[kept] = np.arange(len(kept))
        grouping = Grouping(place[grouping.codes[:]], len(kept) + 1)
    ranges = [(bin, bin) for bin, level in enumerate(kept) if FEWEST_ROWS <= counts[level] < partition.size]
    last = len(levels.values) - 1
    if ordered and last < _MOST_VALUES:
        ranges += [
            (low, high) for low in range(last) for high in range(low + 1, last + 1) if high - low < last
        ]
    elif ordered:
        ranges += [*((0, high) for high in range(1, last)), *((low, last) for low in range(1, last))]
    feature = BinnedFeature(grouping.codes[:], grouping.count, ranges)
    return Searchable(levels, feature, kept) if ranges else None


def _row_losses(paired: PairedSets, partition: Partition) -> _Losses | None:
    """A row's size is the loss of both runs, so that 20% worse is even also where errors are large.

    If the metric's terms are not such losses, it is the row's share of the weight.
    """
    a, b = paired.scorers(partition)
    if a.lacks(paired.metric) or b.lacks(paired.metric):
        return None
    worsening, size, shares = np.empty((3, partition.size))
    with np.errstate(all="ignore"):
        contrast = inference.null_contrast(a, b, paired.metric)
        uncentred = replace(contrast, offset=np.zeros(partition.cells))
        own = {key: slope for key, slope in contrast.slopes.items() if key.term not in terms.OF_TEST_SET}
        both = replace(uncentred, slopes={key: np.abs(slope) for key, slope in own.items()})
        for span in partition.walk(lambda span: span):
            blocks, positions = blocks_of([a, b], span), span.positions
            shares[positions] = partition.shares(span)
            worsening[positions] = uncentred.on(blocks) * shares[positions]
            size[positions] = both.on(blocks) * shares[positions] if own else 0
    if not np.isfinite(worsening).all():
        return None
    are_losses = size.min() >= 0 and 0 < size.sum() < np.inf
    return _Losses(paired.metric.loss(worsening), size if are_losses else shares)
