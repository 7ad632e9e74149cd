"""Where is b worse than a? Turns columns into features to search, and tests what the search proposes."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from evalbook.analysis import slicing
from evalbook.analysis.alignment import AlignedRuns
from evalbook.analysis.paired import PairedSets, per_slice
from evalbook.analysis.slicing import Levels
from evalbook.domain.comparison import Segment, Segments
from evalbook.domain.questions import SegmentSearch
from evalbook.errors import Invalid
from evalbook.scoring import inference
from evalbook.scoring.pairs import Codes, Floats, Grouping
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import blocks_of
from evalbook.scoring.segments import FEWEST_ROWS, Feature, Search

_BINS = 10
_MOST_VALUES = 20  # Up to this many distinct numbers are searched one by one.
_MOST_CATEGORIES = 100


class Searchable(NamedTuple):
    """A column's levels, its bins for the search, and the level that each bin stands for."""

    levels: Levels
    feature: Feature
    level_of_bin: Codes

    def where(self, chosen: int) -> str:
        first, last = self.feature.ranges[chosen]
        return self.levels.where(int(self.level_of_bin[first]), int(self.level_of_bin[last]))


def find(paired: PairedSets, search: SegmentSearch) -> Segments:
    metric, source, partition = paired.metric, paired.selection.source, paired.partition()
    where, uncertainty = paired.question.where, paired.question.uncertainty
    if metric.quantile or metric.better not in ("lower", "higher"):
        raise Invalid(
            "invalid_metric",
            f"Segments are found from each row's loss, which {metric.name} lacks. Use mae or rmse.",
        )
    fields = [source.find(name) for name in search.features]
    if not fields:
        fields = [field for field in _features(paired.aligned[0]) if field in source.kinds]
    columns = [each for field in fields if (each := searchable(source.field(field), partition))]
    found = Segments(metric.name, [each.levels.field for each in columns], segments=[], candidates=0)
    losses = _row_losses(paired, partition) if columns and partition.size >= 2 * FEWEST_ROWS else None
    if losses is None:
        return found
    proposer = Search([each.feature for each in columns], *losses)
    found.candidates = proposer.candidates
    row_at = partition.arrange(np.arange(source.n, dtype=np.int32))
    within = [f"({where})"] if where and where.strip() else []
    for proposal, positions in islice(proposer.propose(uncertainty.alpha), 2 * search.limit):
        rows = np.sort(row_at[positions])
        difference = paired.difference(paired.partition(rows))
        (tested,) = per_slice(difference, uncertainty.alpha, proposer.tests(len(proposal)))
        if tested.better == "a" and tested.is_significant(uncertainty.confidence):
            conditions = [columns[feature].where(chosen) for feature, chosen in proposal]
            found.segments.append(
                Segment(**vars(tested), where=" and ".join(within + conditions), n=len(rows))
            )
        if len(found.segments) == search.limit:
            break
    return found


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
    if aligned.in_b is None and a.content([name]) == b.content([name]):
        return True
    rows = np.arange(min(a.n, 2000)) if aligned.rows is None else aligned.rows[:2000]
    first, second = a.take(name, rows), b.take(name, rows if aligned.in_b is None else aligned.in_b[rows])
    kind = pl.Float32 if first.dtype.is_numeric() and second.dtype.is_numeric() else pl.String
    return first.cast(kind).equals(second.cast(kind))


def searchable(column: pl.Series, partition: Partition) -> Searchable | None:
    ordered = column.dtype.is_numeric() or column.dtype.is_temporal()
    many = column.head(20_000).n_unique()
    if not ordered and many > 10_000:
        return None
    # Whole numbers may be codes, such as a store's, so they are also searched one by one.
    few = _MOST_CATEGORIES if column.dtype == pl.Int64 else _MOST_VALUES
    levels = slicing.by_bin(column, few if many <= few else _BINS)
    grouping = partition.arrange_codes(levels.grouping)
    counts = grouping.counts()
    kept = np.arange(grouping.count)
    if not ordered:
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
        place = np.full(grouping.count, len(kept), dtype=np.uint8)
        place[kept] = np.arange(len(kept))
        grouping = Grouping(place[grouping.codes], len(kept) + 1)
    ranges = [(bin, bin) for bin, level in enumerate(kept) if FEWEST_ROWS <= counts[level] < partition.size]
    last = len(levels.values) - 1
    if ordered and last < _MOST_VALUES:
        ranges += [
            (low, high) for low in range(last) for high in range(low + 1, last + 1) if high - low < last
        ]
    elif ordered:
        ranges += [*((0, high) for high in range(1, last)), *((low, last) for low in range(1, last))]
    return Searchable(levels, Feature(grouping, ranges), kept) if ranges else None


def _row_losses(paired: PairedSets, partition: Partition) -> tuple[Floats, Floats] | None:
    """Each row's part in how much worse b is, and its share of the weight."""
    a, b = paired.scorers(partition)
    if a.lacks(paired.metric) or b.lacks(paired.metric):
        return None
    worsening, shares = np.empty(partition.size), np.empty(partition.size)
    with np.errstate(all="ignore"):
        contrast = inference.null_contrast(a, b, paired.metric)
        uncentred = replace(contrast, offset=np.zeros(partition.cells))
        for blocks in blocks_of([a, b]):
            positions = blocks[0].span.positions()
            shares[positions] = partition.shares(blocks[0].span)
            worsening[positions] = uncentred.on(blocks) * shares[positions]
    return (paired.metric.loss(worsening), shares) if np.isfinite(worsening).all() else None
