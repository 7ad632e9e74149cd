"""Refuses arguments whose own labels say that their rows or columns do not belong together.

Values are paired by position, which would silently mispair ones that were sorted or filtered apart.
"""

import os
import re
import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

_ROWS, _COLUMNS = 0, 1
_BY_POSITION = "or pass .to_numpy() to pair by position."


@dataclass(frozen=True)
class AxisLabels:
    """What one argument says about its rows or its columns."""

    argument: str
    position: int
    size: int
    index: Any = None  # A pandas index.
    names: list[Any] | None = None  # Of a data frame's columns, which may differ as y and y_pred do.
    dimension: str | None = None
    coordinates: Mapping[Any, Any] = field(default_factory=dict)  # Others that xarray has along it.

    @property
    def labels(self) -> list[Any] | None:
        return self.names if self.index is None else list(self.index)


def check_axes(arguments: Mapping[str, Any], outputs: Any) -> None:
    """`outputs` are the names given to the columns of two-dimensional arguments, if any."""
    axes = [axis for name, given in arguments.items() for axis in _axes(name, given)]
    if outputs is not None:
        names = np.asarray(outputs, dtype=object).tolist()
        axes.append(AxisLabels("output", _COLUMNS, len(outputs), names=names))
    distinct: list[AxisLabels] = []
    for axis in axes:
        # A frame of a thousand features has one index, which need not be compared a million times.
        if not any(_adds_nothing(axis, earlier) for earlier in distinct):
            distinct.append(axis)
    for a, b in combinations(distinct, 2):
        _check_dimensions(a, b)
        if (a.position, a.size) == (b.position, b.size):  # Other sizes get a message about shapes.
            _check_labels(a, b)


def output_names(actual: Any) -> list[Any] | None:
    return next((axis.labels for axis in _axes("actual", actual) if axis.position == _COLUMNS), None)


def _axes(name: str, given: Any, start: int = _ROWS) -> Iterator[AxisLabels]:
    if hasattr(type(given), "dims") and hasattr(type(given), "coords"):  # xarray
        for position, (dimension, size) in enumerate(given.sizes.items(), start):
            if position == _ROWS or size > 1:
                along = {
                    key: each.variable for key, each in given.coords.items() if each.dims == (dimension,)
                }
                named = None if re.fullmatch(r"dim_\d+", str(dimension)) else str(dimension)
                yield AxisLabels(name, position, size, given.indexes.get(dimension), None, named, along)
    elif isinstance(given, list | tuple):
        if start == _ROWS and given and (_has_index(given[0]) or hasattr(given[0], "coords")):
            for row in given:
                yield from _axes(name, row, _COLUMNS)
    else:
        if _has_index(given):
            yield AxisLabels(name, start, len(given), given.index)
        if hasattr(type(given), "columns") and given.shape[1] > 1:
            names = list(given.column_names if hasattr(type(given), "column_names") else given.columns)
            yield AxisLabels(name, start + 1, len(names), names=names)


def _has_index(given: Any) -> bool:
    return hasattr(getattr(given, "index", None), "equals")


def _adds_nothing(axis: AxisLabels, earlier: AxisLabels) -> bool:
    if any(
        getattr(axis, fact) != getattr(earlier, fact) for fact in ("position", "size", "names", "dimension")
    ):
        return False
    if axis.index is not earlier.index and (axis.index is None or not axis.index.equals(earlier.index)):
        return False
    return axis.coordinates.keys() <= earlier.coordinates.keys() and _coordinates_agree(axis, earlier)


def _coordinates_agree(a: AxisLabels, b: AxisLabels) -> bool:
    return all(a.coordinates[key].equals(b.coordinates[key]) for key in a.coordinates.keys() & b.coordinates)


def _check_dimensions(a: AxisLabels, b: AxisLabels) -> None:
    if not a.dimension or not b.dimension or a.argument == b.argument:
        return
    if a.dimension == b.dimension and a.position != b.position:
        raise ValueError(
            f"`{a.argument}` and `{b.argument}` have the dimension {a.dimension!r} in different places."
            " Give them one order with .transpose, or one shape with .broadcast_like."
        )
    if a.dimension != b.dimension and a.position == b.position and (a.index is None or b.index is None):
        raise ValueError(
            f"`{a.argument}` runs along the dimension {a.dimension!r} where `{b.argument}` has"
            f" {b.dimension!r}. Make them agree with .transpose or .rename, {_BY_POSITION}"
        )


def _check_labels(a: AxisLabels, b: AxisLabels) -> None:
    both = f"`{a.argument}` and `{b.argument}`"
    if a.names is not None or b.names is not None:
        first, second = a.labels, b.labels
        if first is not None and second is not None and _names_clash(first, second):
            raise ValueError(
                f"{both} have different columns, or have them in different orders:"
                f" {reprlib.repr(first)} and {reprlib.repr(second)}. Put them in one order, {_BY_POSITION}"
            )
        return
    indexes_differ = a.index is not None and b.index is not None and not a.index.equals(b.index)
    if indexes_differ or (a.dimension == b.dimension and not _coordinates_agree(a, b)):
        fix = ".sel, .reindex_like or .transpose" if a.coordinates or b.coordinates else ".loc or .reindex"
        raise ValueError(
            f"The indexes of {both} differ, so their {'columns' if a.position else 'rows'} may not belong"
            f" together. Align them with {fix}, {_BY_POSITION}"
        )


def _names_clash(first: list[Any], second: list[Any]) -> bool:
    if first == second:
        return False
    if set(first) == set(second):
        return True
    if list(range(len(first))) in (first, second):  # Those of a frame that was given no names.
        return False
    if set(first) & set(second):
        return True
    if not any(isinstance(name, str | tuple) for name in (*first, *second)):  # Other years, or other places.
        return True
    a, b = _stems(first), _stems(second)
    return a != b and (set(a) == set(b) or _words_cross(first, second))


def _words_cross(first: list[Any], second: list[Any]) -> bool:
    """Whether a name shares a word only with one in another place, as wind and pred_wind_ms may."""
    in_a, in_b = _places(first), _places(second)
    matches = {(in_a[word], in_b[word]) for word in in_a.keys() & in_b}
    return any(i != j and (i, i) not in matches for i, j in matches)


def _places(names: list[Any]) -> dict[str, int]:
    """The place of each word that singles out a column. Numbers do not, as they start at 0 or 1."""
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower() for name in names)
    split = [set(re.findall(r"[^\W\d_]+", name)) for name in spaced]
    counts = Counter(word for words in split for word in words)
    return {word: place for place, words in enumerate(split) for word in words if counts[word] == 1}


def _stems(names: list[Any]) -> list[str]:
    """Without what all share at either end, so that pred_low and pred_high match low and high."""
    texts = [str(name).lower() for name in names]
    start = len(os.path.commonprefix(texts))  # noqa: RUF071 (These are not paths.)
    backwards = [text[start:][::-1] for text in texts]
    end = len(os.path.commonprefix(backwards))  # noqa: RUF071
    return [text[end:][::-1] for text in backwards]
