"""The rules for the values in a run's columns."""

import math
import re
from typing import Any

# The rows in a stored chunk. It is part of the storage format, and the client cuts its batches to fit.
CHUNK_ROWS = 1 << 17

# The roles whose values `out_of_range` judges.
NOT_NEGATIVE = ("weight", "scale")

_LEVEL = re.compile(r"0?\.[0-9]+|[0-9](\.[0-9]+)?e-[0-9]+")


def out_of_range(values: Any) -> Any:
    """Marks the weights or scales that are negative or infinite, in a NumPy array or a Polars series."""
    return (values < 0) | (values == math.inf)


def is_level(text: str) -> bool:
    """Whether this names a quantile: a plain number between 0 and 1, as `repr` writes a float."""
    return bool(_LEVEL.fullmatch(text)) and 0 < float(text) < 1
