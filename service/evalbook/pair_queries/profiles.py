"""Sums up a column's values in one period, which is all that the test for drift needs of them."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import polars as pl

from evalbook.domain.drift import Profile
from evalbook.formats.kinds import MOMENTS
from evalbook.out_of_core.chunked import Floats
from evalbook.pair_queries.columns import Columns

MOST_FEATURES = 100

_MOST_TEXTS = 100
_TEXT_CHARS = 80
_LARGEST = 1e300  # Sums of larger numbers would overflow.


def inputs(columns: Columns, time: str | None) -> list[str]:
    """`predicted` and the first features. Of an id, the parts that name a series count as features."""
    roles = columns.roles
    barred = {*roles.scored, *roles.scales, roles.time, time, *(roles.id if len(roles.id) == 1 else ())}
    features = [
        field
        for field, kind in columns.kinds.items()
        if columns.stored_fields[field] not in barred and kind not in MOMENTS
    ]
    return ["predicted", *features[:MOST_FEATURES]]


def profile(period: date, pieces: Sequence[pl.Series], sampled: int) -> Profile:
    """`pieces` has the values from each run that has the column, out of `sampled` rows in all."""
    found = Profile(period, sampled=sampled)
    present = sum(map(len, pieces))
    if filled := [piece for piece in pieces if piece.null_count() < len(piece)]:
        if all(piece.dtype.is_numeric() for piece in filled):
            _add_numbers(found, np.concatenate([piece.to_numpy() for piece in filled], dtype=np.float64))
        else:
            _add_texts(found, pl.concat([piece.cast(pl.String) for piece in filled]))
    found.absent, found.missing = 1 - present / sampled, (present - found.known) / sampled
    return found


def _add_numbers(found: Profile, values: Floats) -> None:
    values = np.sort(values[np.isfinite(values)]).clip(-_LARGEST, _LARGEST)
    if not (count := len(values)):
        return
    repeats = np.unique_counts(values).counts
    found.known, found.distinct, found.varied = count, len(repeats), 1 - int(repeats.max()) / count
    places = np.array([0.05, 0.5, 0.95]) * (count - 1)
    found.p5, found.median, found.p95 = np.interp(places, np.arange(count), values).tolist()
    cut = count // 50
    found.mean, found.trimmed_mean = float(values.mean()), float(values[cut : count - cut].mean())
    found.ends = float(values[0]), float(values[-1])


def _add_texts(found: Profile, values: pl.Series) -> None:
    counts = values.filter(values != "").rename("text").value_counts()
    if counts.is_empty():
        return
    ranked = counts.sort("count", "text", descending=[True, False]).head(_MOST_TEXTS).rows()
    found.known, found.distinct = int(counts["count"].sum()), len(counts)
    found.commonest, found.varied = _short(ranked[0][0]), 1 - ranked[0][1] / found.known
    if found.distinct <= _MOST_TEXTS:
        for text, count in ranked:
            found.shares[_short(text)] = found.shares.get(_short(text), 0) + count / found.known


def _short(text: str) -> str:
    return text if len(text) <= _TEXT_CHARS else text[:_TEXT_CHARS] + "…"
