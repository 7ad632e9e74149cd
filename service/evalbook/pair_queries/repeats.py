"""Which runs can be added up, and which hold the same rows again, as seeds and overlapping windows do."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evalbook.out_of_core import chunked, hashing
from evalbook.out_of_core.chunked import Array, materialised, picked
from evalbook.out_of_core.groupings import Codes, Grouping
from evalbook.out_of_core.joins import has_repeats
from evalbook.pair_queries import dependence
from evalbook.pair_queries.columns import ColumnSource

_MOST_COMPARED = 4_000_000  # Rows, and pairs of them. Of more, a sample is looked at.
_AGREEING = 0.9  # A few actuals may have been revised.


def families(source: ColumnSource, runs: Grouping, names: Sequence[str]) -> Codes | None:
    """A number for each run, equal for those that repeat each other's rows. None if no runs do.

    Rows that differ in one of the columns `names` are never added, and so are no repeats.
    """
    actual = source.field("actual")
    if source.roles.id:
        keys = source.keys(source.roles.id)
    elif found := dependence.recurring(actual, runs):
        keys = chunked.mapped(lambda own: own.astype(np.uint64), found.codes)
    else:
        return None
    labels = [source.field(name) for name in {*names, source.roles.time} - {None, *source.roles.id} if name]
    keys = materialised(chunked.mapped(_combined, keys, *labels))
    keys = picked(keys, source.rows)
    if not has_repeats(keys):
        return None
    rounded = chunked.mapped(lambda own: own.cast(pl.Float32).to_numpy(), actual)
    links = _links(keys, runs.take(source.rows), picked(rounded, source.rows))
    if links.is_empty():
        return None
    from scipy.sparse import coo_array  # It is slow to import, and rarely needed.
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links)), tuple(links.to_numpy().T)), (runs.count, runs.count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _combined(keys: Codes, *labels: pl.Series) -> Codes:
    return hashing.combine_keys([keys.astype(np.uint64), *(each.hash().to_numpy() for each in labels)])


def _links(keys: Array, runs: Grouping, actual: Array) -> pl.DataFrame:
    """The pairs of runs that have the same actuals where they have the same keys.

    Others only number their rows alike. Zeros are too common to say anything.
    """
    step = np.uint64(len(keys) // _MOST_COMPARED + 1)

    def sample(key: Codes, run: Codes, value: Codes) -> pl.DataFrame:
        frame = pl.DataFrame({"key": key, "run": run, "actual": value})
        return frame.filter(hashing.mix(key.astype(np.uint64)) % step == 0)

    rows = pl.concat(chunked.each(sample, keys, runs.codes, actual)).unique(["key", "run"])
    pairs = int(np.square(rows["key"].unique_counts().to_numpy(), dtype=float).sum())
    rows = rows.filter(pl.col("key").hash() % (pairs // _MOST_COMPARED + 1) == 0)
    own, other = pl.col("actual"), pl.col("actual_right")
    return (
        rows.join(rows, on="key")
        .filter(pl.col("run") < pl.col("run_right"), (own != 0) | (other != 0))
        .group_by("run", "run_right")
        .agg(agreeing=(own == other).mean())
        .filter(pl.col("agreeing") >= _AGREEING)
        .drop("agreeing")
    )
