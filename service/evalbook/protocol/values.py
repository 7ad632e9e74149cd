"""The rules for the values in a run's columns."""

import math
import re
from fractions import Fraction
from typing import Any

# The rows in a stored chunk. It is part of the storage format, and the client cuts its batches to fit.
CHUNK_ROWS = 1 << 17

_LEVEL = re.compile(r"0?\.[0-9]+|[0-9](\.[0-9]+)?e-[0-9]+")
# A few steps of float32 near 1.
_LEVEL_NOISE = 3e-7


def out_of_range(values: Any) -> Any:
    """Marks the weights or scales that are negative or infinite, in a NumPy array or a Polars series."""
    return (values < 0) | (values == math.inf)


def is_level(text: str) -> bool:
    """Whether this names a quantile: a plain number between 0 and 1, as `repr` writes a float."""
    return bool(_LEVEL.fullmatch(text)) and 0 < float(text) < 1


def meant_level(level: float) -> float:
    """Without the rounding of `linspace` or float32: 0.49999999999999994 is 0.5, and 0.33333334 is 1/3."""
    if 0 < level < 1:
        for simple in (round(level, 4), float(Fraction(level).limit_denominator(100))):
            if 0 < simple < 1 and abs(simple - level) < _LEVEL_NOISE:
                return simple
    return level
