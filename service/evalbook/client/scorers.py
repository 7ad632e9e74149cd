"""A scorer for scikit-learn that logs each held-out fold."""

from __future__ import annotations

import importlib
import inspect
import os
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal

from evalbook.client.arguments import Labels, labels_of
from evalbook.client.logger import Logger
from evalbook.client.send_or_spool import logger

if TYPE_CHECKING:
    from typing import Unpack  # Python 3.10 lacks it.

Metric = Literal["rmse", "mse", "mae", "r2"]

_FUNCTIONS = {
    "rmse": "mean_squared_error",
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "r2": "r2_score",
}


class Scorer:
    """What `scorer` returns. It holds only plain values, so that it can be pickled for other processes."""

    def __init__(
        self,
        name: str,
        metric: Metric,
        features: Sequence[str],
        client: Logger,
        token: str | None,
        labels: Labels,
    ) -> None:
        self._name, self._metric, self._features, self._labels = name, metric, features, labels
        # A reused worker has the environment of its start, so the settings travel with the scorer.
        self._url, self._project, self._spool = client.transport.url, client.project, client.spool
        self._token = token  # Not the environment's, since a fitted search is often saved to a file.

    def __repr__(self) -> str:
        return f"evalbook.scorer({self._name!r}, metric={self._metric!r})"

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        predicted = estimator.predict(X)
        function = getattr(importlib.import_module("sklearn.metrics"), _FUNCTIONS[self._metric])
        by_output = function(y, predicted, sample_weight=sample_weight, multioutput="raw_values")
        # The mean of the outputs' values, as the run that is logged has it.
        value = float((by_output**0.5 if self._metric == "rmse" else by_output).mean())
        if (held_out := _held_out(X, _caller())) is not None:
            try:
                self._log(estimator, X, y, predicted, sample_weight, held_out)
            except (ValueError, TypeError, KeyError, OSError) as error:
                # scikit-learn would replace the score with NaN, and the fit would be lost.
                logger.warning("evalbook could not log a fold of %r: %s", self._name, error)
        return value if self._metric == "r2" else -value

    def _log(
        self, estimator: Any, X: Any, y: Any, predicted: Any, weight: Any, held_out: Mapping[str, Any]
    ) -> None:
        import numpy as np

        from evalbook.client.values import as_params

        given: dict[str, Any] = {
            **held_out,
            **{key: value for key, value in self._labels.items() if value is not None},
        }
        given["params"] = estimator.get_params() | as_params(given.get("params") or {})
        if self._features:
            given["features"] = {name: X[name] for name in self._features}
        if np.ndim(y) == 2 and np.shape(y)[1] > 1 and hasattr(y, "columns"):
            given["output"] = list(y.columns)
        # Plain arrays, since scikit-learn pairs rows by position whatever their indexes say.
        Logger(self._url, self._token, project=self._project, spool=self._spool).log(
            self._name,
            actual=np.asarray(y),
            predicted=np.asarray(predicted),
            weight=None if weight is None else np.asarray(weight),
            **given,
        )


def _caller() -> FrameType | None:
    """The frame that called the function which calls this one."""
    here = inspect.currentframe()
    return here and here.f_back and here.f_back.f_back


def _held_out(rows: Any, caller: FrameType | None) -> dict[str, Any] | None:
    """The split and ids of rows that are to be logged, or None for rows that the model may have seen.

    A scorer is not told which side of a fold it is given, so this looks at the function that cut the fold.
    """
    index, frame = getattr(rows, "index", None), caller
    while frame:
        if frame.f_code.co_name == "_fit_and_score" and _is_sklearn(frame):
            fold = frame.f_locals
            if fold.get("X_test") is not rows:
                return None
            return {"split": "validation", "id": index if _has_ids(fold["X"]) else fold["test"]}
        frame = frame.f_back
    if caller and _is_sklearn(caller):  # Such as `search.score` or `permutation_importance`.
        return None
    return {"id": index} if _has_ids(rows) else {}


def _is_sklearn(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("sklearn.")


def _has_ids(rows: Any) -> bool:
    return bool(getattr(getattr(rows, "index", None), "is_unique", False))


def scorer(
    name: str,
    *,
    metric: Metric = "rmse",
    features: Sequence[str] = (),
    url: str | None = None,
    token: str | None = None,
    spool: str | os.PathLike[str] | None = None,
    **labels: Unpack[Labels],
) -> Scorer:
    """For `scoring=` in scikit-learn. It returns `metric`, negated if it is an error, so higher is better.

    `features` names the columns of X to log beside the pairs.
    """
    if metric not in _FUNCTIONS:
        raise ValueError(f"`metric` must be one of {', '.join(_FUNCTIONS)}, not {metric!r}.")
    if unknown := labels.keys() - Labels.__annotations__.keys():
        raise TypeError(f"Unknown argument {min(unknown)!r}. Params go in `params`.")
    labels_of(name, None, dict(labels))  # A wrong label should raise now, and not after the first fit.
    features = [features] if isinstance(features, str) else list(features)
    return Scorer(name, metric, features, Logger(url, token, spool=spool), token, labels)
