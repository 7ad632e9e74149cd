"""Finds equal row keys: within one column, or between two."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from evalbook.rows import buckets, per_row
from evalbook.rows.groupings import Codes
from evalbook.rows.per_row import Array
from evalbook.scoring.identity import mix
from evalbook.scoring.pairs import Keys


def repeated_keys(keys: Array) -> Iterator[Keys]:
    """The keys that occur more than once, some at a time. A key may be named several times."""
    if _are_rising(keys):
        return
    count = buckets.count_for(len(keys))
    if count == 1:
        yield from filter(len, [_repeats(keys[:])])
        return
    # Each stretch by itself comes first, so that one very common key is found before it fills a bucket.
    yield from filter(len, per_row.each(_repeats, keys))
    for bucket in buckets.dealt(per_row.each(lambda own: _addressed(own, count), keys), count):
        yield from filter(len, [_repeats(bucket.collect()["key"].to_numpy())])


def has_repeats(keys: Array) -> bool:
    return next(repeated_keys(keys), None) is not None


def match(first: Array, second: Array) -> Array:
    """For each of the first keys, its row among the second, or -1. Neither has a key twice."""
    count = buckets.count_for(max(len(first), len(second)))
    if count == 1:
        return buckets.placed(len(first), [_matches(first[:], second[:])], np.int32(-1))

    def frames(keys: Array, is_first: bool) -> Iterator[pl.DataFrame]:
        return per_row.each(
            lambda own, rows: _addressed(own, count).with_columns(row=rows.astype(np.int32), first=is_first),
            keys,
            per_row.numbered(len(keys)),
        )

    def found() -> Iterator[tuple[Codes, Codes]]:
        for bucket in buckets.dealt(chain(frames(first, True), frames(second, False)), count):
            frame = bucket.collect()
            sides = frame.filter("first"), frame.remove("first")
            places = _matches(*(side["key"].to_numpy() for side in sides))
            yield sides[0]["row"].to_numpy()[places[0]], sides[1]["row"].to_numpy()[places[1]]

    return buckets.placed(len(first), found(), np.int32(-1))


def _matches(first: Keys, second: Keys) -> tuple[Codes, Codes]:
    """The rows that the common keys have in each."""
    sides = [pl.DataFrame({"key": keys}).with_row_index(name) for name, keys in (("a", first), ("b", second))]
    joined = sides[0].lazy().join(sides[1].lazy(), on="key").select("a", "b").collect(engine="streaming")
    return joined["a"].to_numpy(), joined["b"].to_numpy().astype(np.int32)


def _are_rising(keys: Array) -> bool:
    last = -1
    for rows in per_row.stretches(len(keys)):
        own = keys[rows]
        if len(own) and (int(own[0]) <= last or (own[1:] <= own[:-1]).any()):
            return False
        last = int(own[-1]) if len(own) else last
    return True


def _repeats(keys: Keys) -> Keys:
    ordered = np.sort(keys)
    repeated: Keys = ordered[1:][ordered[1:] == ordered[:-1]]
    return repeated


def _addressed(keys: Keys, count: int) -> pl.DataFrame:
    return pl.DataFrame({"key": keys, "bucket": (mix(keys.copy()) % np.uint64(count)).astype(np.int32)})
