"""Where is b worse than a?"""

from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from evalbook.analysis import slicing
from evalbook.analysis.slicing import Levels
from evalbook.errors import Invalid
from evalbook.scoring import inference
from evalbook.scoring.pairs import Codes, Floats, Grouping
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import blocks_of
from evalbook.scoring.segments import FEWEST_ROWS, Feature, Search
from evalbook.services import cache, references
from evalbook.services.alignment import Aligned
from evalbook.services.comparison import Duel, entries_of
from evalbook.services.scope import Document, Scope
from evalbook.services.study import Query

_BINS = 10
_MOST_VALUES = 20  # Up to this many distinct numbers are searched one by one.
_MOST_CATEGORIES = 100


def find_segments(scope: Scope, reference_a: str, reference_b: str, query: Query) -> Document:
    """`query.by` names the features to search, if not all."""
    a, b = references.finished(scope, reference_a), references.finished(scope, reference_b)
    alone = replace(query.unsliced(), metrics=[query.metric])
    return dict(
        cache.cached(
            scope.database, [a, b], ["segments", query], lambda: search(Duel.of(scope, a, b, alone), query)
        )
    )


def search(duel: Duel, query: Query) -> Document:
    metric, partition = duel.metric, duel.partition()
    if metric.quantile or metric.better not in ("lower", "higher"):
        raise Invalid(
            "invalid_metric",
            f"Segments are found from each row's loss, which {metric.name} lacks. Use mae or rmse.",
        )
    fields = [duel.aligned.find(name) for name in query.by] or _features(duel.aligned)
    searchable = [found for field in fields if (found := _searchable(duel.aligned.field(field), partition))]
    document: Document = {"metric": metric.name, "features": [levels.field for levels, _, _ in searchable]}
    losses = _row_losses(duel, partition) if searchable and partition.size >= 2 * FEWEST_ROWS else None
    if losses is None:
        return document | {"segments": [], "candidates": 0}
    proposer = Search([feature for _, feature, _ in searchable], *losses)
    row_at = partition.arrange(np.arange(duel.aligned.n, dtype=np.int32))
    segments = []
    for segment, positions in islice(proposer.propose(query.alpha), 2 * query.limit):
        rows = np.sort(row_at[positions])
        difference = duel.difference(duel.partition(rows))
        (entry,) = entries_of(difference, query.alpha, proposer.tests(len(segment)))
        if entry.pop("better") == "a" and entry["p_value"] is not None and entry["p_value"] < query.alpha:
            tests = [_where(searchable[feature], chosen) for feature, chosen in segment]
            scope = [f"({query.where})"] if query.where and query.where.strip() else []
            segments.append({"where": " and ".join([*scope, *tests]), "n": len(rows), **entry})
        if len(segments) == query.limit:
            break
    return document | {"segments": segments, "candidates": proposer.candidates}


def _features(aligned: Aligned) -> list[str]:
    """The columns that describe a row, leaving out any that differ between the runs, as errors do."""
    roles = [aligned.a.roles, aligned.b.roles]
    barred = {
        name for each in roles for name in (*each.scored, each.scale, *(each.id if len(each.id) == 1 else ()))
    }
    barred -= {aligned.roles.time}
    return [
        field
        for field, holder in aligned.fields.items()
        if holder.fields[field] == field and field not in barred and _same_in_both(aligned, field)
    ]


def _same_in_both(aligned: Aligned, name: str) -> bool:
    a, b = aligned.a, aligned.b
    if (
        name not in a.names
        or name not in b.names
        or (aligned.in_b is None and a.content([name]) == b.content([name]))
    ):
        return True
    rows = np.arange(min(a.n, 2000)) if aligned.rows is None else aligned.rows[:2000]
    first, second = a.take(name, rows), b.take(name, rows if aligned.in_b is None else aligned.in_b[rows])
    kind = pl.Float32 if first.dtype.is_numeric() and second.dtype.is_numeric() else pl.String
    return first.cast(kind).equals(second.cast(kind))


def _searchable(column: pl.Series, partition: Partition) -> tuple[Levels, Feature, Codes] | None:
    """The column's levels, its bins for the search, and the level that each bin stands for."""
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
    return (levels, Feature(grouping, ranges), kept) if ranges else None


def _where(searchable: tuple[Levels, Feature, Codes], chosen: int) -> str:
    levels, feature, kept = searchable
    first, last = feature.ranges[chosen]
    return levels.where(int(kept[first]), int(kept[last]))


def _row_losses(duel: Duel, partition: Partition) -> tuple[Floats, Floats] | None:
    """Each row's part in how much worse b is, and its share of the weight."""
    a, b = (duel.study.scorer(pairs, partition) for pairs in (duel.a, duel.b))
    if a.lacks(duel.metric) or b.lacks(duel.metric):
        return None
    worsening, shares = np.empty(partition.size), np.empty(partition.size)
    with np.errstate(all="ignore"):
        contrast = inference.null_contrast(a, b, duel.metric)
        uncentred = replace(contrast, offset=np.zeros(partition.cells))
        for blocks in blocks_of([a, b]):
            positions = blocks[0].span.positions()
            shares[positions] = partition.shares(blocks[0].span)
            worsening[positions] = uncentred.on(blocks) * shares[positions]
    return (duel.metric.loss(worsening), shares) if np.isfinite(worsening).all() else None
