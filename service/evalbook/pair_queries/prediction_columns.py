"""Recognises the features that are predictions of the target, such as another model's columns.

Rows chosen by a prediction are partly chosen by its error, so they make a misleading segment.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from evalbook.metrics.pairs import Pairs
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Field, Floats, Subset

_SAMPLE = 2000
_ENDING = r"(?:-ql?-?[0-9.]+|-median|_lower|_upper)"
_CERTAIN = re.compile(r"(?:y_?hat|y_?pred)(?:[0-9_].*)?|.+-(?:lo|hi)-[0-9.]+", re.IGNORECASE)
_LIKELY = re.compile(rf"(?<![a-z])(?:preds?|predict(?:ed|ions?)|forecasts?|fcst)(?![a-z])|{_ENDING}$", re.I)
_PAST = re.compile(r"(?<![a-z])(?:lag|lagged|prev|previous|last|rolling)(?![a-z])", re.IGNORECASE)


class Predictions:
    """Judges columns on a sample of `rows`, beside the actuals and the predictions of `runs`."""

    def __init__(self, runs: Sequence[Pairs], rows: Subset | None, fields: Collection[str]) -> None:
        size = len(runs[0]) if rows is None else len(rows)
        places = np.random.default_rng(0).choice(size, min(size, _SAMPLE), replace=False)
        self._rows = places if rows is None else chunked.take(rows.rows, places)
        self._actual = chunked.take(runs[0].actual, self._rows)
        self._points = [chunked.take(run.predicted, self._rows) for run in runs]
        self._quantiles = [chunked.take(each, self._rows) for run in runs for each in run.quantiles.values()]
        self._models = {name.rpartition("-lo-")[0] for name in fields if _CERTAIN.fullmatch(name)}

    @np.errstate(all="ignore")
    def include(self, name: str, column: Field) -> bool:
        if not column[:0].dtype.is_numeric():
            return False
        if _CERTAIN.fullmatch(name) or name in self._models:
            return True
        values = chunked.take(column, self._rows).cast(pl.Float64).to_numpy()
        known = np.isfinite(values)
        if known.sum() < 2:
            return False
        values, actual = values[known], self._actual[known]
        points = [each[known] for each in self._points]
        own = [*points, *(each[known] for each in self._quantiles)]
        if any(np.allclose(values, each, rtol=1e-6, atol=0) for each in own):
            return True
        if _PAST.search(name):
            return False  # Earlier actuals lie near the target too, but are inputs.
        miss, usual = _miss(values, actual), max(_miss(each, actual) for each in points)
        if _LIKELY.search(name):
            # The name alone would also take `forecast_horizon` and `forecast_temperature`.
            follows = any(np.corrcoef(values, each)[0, 1] > 0.5 for each in (actual, *points))
            return follows and miss <= 10 * usual
        return miss <= 3 * usual and miss < _miss(np.median(actual), actual) / 2


def _miss(values: Floats | np.floating, actual: Floats) -> float:
    return float(np.abs(values - actual).mean())
