"""Finds equal row keys: within one column, or between two."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from evalbook.out_of_core import chunked, spill
from evalbook.out_of_core.chunked import Array, Keys
from evalbook.out_of_core.groupings import Codes
from evalbook.out_of_core.hashing import mix


def repeated_keys(keys: Array) -> Iterator[Keys]:
    """The keys that occur more than once, some at a time. A key may be named several times."""
    if _are_rising(keys):
        return
    count = spill.count_for(len(keys))
    if count == 1:
        yield from filter(len, [_repeats(keys[:])])
        return
    # Each chunk by itself comes first, so that one very common key is found before it fills a bucket.
    yield from filter(len, chunked.each(_repeats, keys))
    for bucket in spill.spilled(chunked.each(lambda own: with_bucket(own, count), keys), count):
        yield from filter(len, [_repeats(bucket.collect()["key"].to_numpy())])


def has_repeats(keys: Array) -> bool:
    return next(repeated_keys(keys), None) is not None


def match(first: Array, second: Array) -> Array:
    """For each of the first keys, its row among the second, or -1. Neither has a key twice."""
    count = spill.count_for(max(len(first), len(second)))
    if count == 1:
        return spill.scattered(len(first), [_matches(first[:], second[:])], np.int32(-1))

    def frames(keys: Array, is_first: bool) -> Iterator[pl.DataFrame]:
        return chunked.each(
            lambda own, rows: with_bucket(own, count).with_columns(row=rows.astype(np.int32), first=is_first),
            keys,
            chunked.numbered(len(keys)),
        )

    def found() -> Iterator[tuple[Codes, Codes]]:
        for bucket in spill.spilled(chain(frames(first, True), frames(second, False)), count):
            frame = bucket.collect()
            sides = frame.filter("first"), frame.remove("first")
            places = _matches(*(side["key"].to_numpy() for side in sides))
            yield sides[0]["row"].to_numpy()[places[0]], sides[1]["row"].to_numpy()[places[1]]

    return spill.scattered(len(first), found(), np.int32(-1))


def _matches(first: Keys, second: Keys) -> tuple[Codes, Codes]:
    """The rows that the common keys have in each."""
    sides = [pl.DataFrame({"key": keys}).with_row_index(name) for name, keys in (("a", first), ("b", second))]
    joined = sides[0].lazy().join(sides[1].lazy(), on="key").select("a", "b").collect(engine="streaming")
    return joined["a"].to_numpy(), joined["b"].to_numpy().astype(np.int32)


def _are_rising(keys: Array) -> bool:
    last = -1
    for rows in chunked.chunk_slices(len(keys)):
        own = keys[rows]
        if len(own) and (int(own[0]) <= last or (own[1:] <= own[:-1]).any()):
            return False
        last = int(own[-1]) if len(own) else last
    return True


def _repeats(keys: Keys) -> Keys:
    ordered = np.sort(keys)
    repeated: Keys = ordered[1:][ordered[1:] == ordered[:-1]]
    return repeated


def with_bucket(keys: Keys, count: int) -> pl.DataFrame:
    return pl.DataFrame({"key": keys, "bucket": (mix(keys.copy()) % np.uint64(count)).astype(np.int32)})
