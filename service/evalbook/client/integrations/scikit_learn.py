"""A scorer for scikit-learn that logs each held-out fold."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import IO, TYPE_CHECKING, Any, Literal

from evalbook.client.arguments import Labels, check_arguments, labels_of
from evalbook.client.logger import Logger
from evalbook.client.spool.outbox import logger

if TYPE_CHECKING:
    from typing import Unpack  # Python 3.10 lacks it.

Metric = Literal["rmse", "mse", "mae", "r2"]

_FUNCTIONS = {
    "rmse": "mean_squared_error",
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "r2": "r2_score",
}


class LoggingScorer:
    """What `scorer` returns. It is pickled for other processes, and saved with a fitted search."""

    _token_file: str | None = None
    _warned = False

    def __init__(
        self,
        name: str,
        metric: Metric,
        features: Sequence[str],
        client: Logger,
        token: str | None,
        labels: Mapping[str, Any],
    ) -> None:
        self._name, self._metric, self._features, self._labels = name, metric, features, labels
        # A reused worker has the environment of its start, so the settings travel with the scorer.
        self._url, self._project, self._spool = client.transport.url, client.project, client.spool
        self._token_file = _token_file(token).name if token else None
        metrics = importlib.import_module("sklearn.metrics")
        self._sklearn_scorer = metrics.make_scorer(getattr(metrics, _FUNCTIONS[metric]))

    def __repr__(self) -> str:
        return f"evalbook.scorer({self._name!r}, metric={self._metric!r})"

    def __getattr__(self, name: str) -> Any:
        """scikit-learn asks a scorer whether it takes weights. One of its own scorers gives the answers."""
        if name.startswith("__") or name == "_sklearn_scorer":
            raise AttributeError(name)
        return getattr(self._sklearn_scorer, name)

    def set_score_request(self, **requests: bool | str | None) -> LoggingScorer:
        """With metadata routing, `sample_weight=True` asks for the weights, as for any scorer."""
        self._sklearn_scorer.set_score_request(**requests)
        return self

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        import numpy as np

        predicted = estimator.predict(X)
        function = getattr(importlib.import_module("sklearn.metrics"), _FUNCTIONS[self._metric])
        by_output = function(y, predicted, sample_weight=sample_weight, multioutput="raw_values")
        # The mean of the outputs' values, as the run that is logged has it.
        value = float(np.mean(by_output**0.5 if self._metric == "rmse" else by_output))
        try:
            if (held_out := self._held_out(X, _caller())) is not None:
                self._log(estimator, X, y, predicted, sample_weight, held_out)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # Also a panic in Polars. scikit-learn would make the score NaN.
            logger.warning("evalbook could not log a fold of %r: %s", self._name, error)
        return value if self._metric == "r2" else -value

    def _held_out(self, rows: Any, caller: FrameType | None) -> dict[str, Any] | None:
        """The split and ids of rows that are to be logged, or None for rows that the model may have seen.

        scikit-learn has no public way to tell a scorer which side of a fold it is given, so this looks at
        the function that cut the fold. If that ever changes, nothing is logged and a warning says so.
        """
        index, frame = getattr(rows, "index", None), caller
        while frame and not (frame.f_code.co_name == "_fit_and_score" and _is_sklearn(frame)):
            frame = frame.f_back
        fold = frame.f_locals if frame else {}
        if fold.get("X_test") is rows:
            return {"split": "validation", "id": index if _has_ids(fold["X"]) else fold["test"]}
        if not (frame or (caller and _is_sklearn(caller))):
            return {"id": index} if _has_ids(rows) else {}
        is_expected = fold.get("X_train") is rows or (caller and caller.f_code.co_name == "score")
        if not (is_expected or self._warned):
            self._warned = True
            logger.warning(
                "evalbook scores these rows for %r but logs nothing, because it cannot tell that they are"
                " a held-out fold. To log the model, pass it to cross_validate with this scorer.",
                self._name,
            )
        return None

    def _log(
        self, estimator: Any, X: Any, y: Any, predicted: Any, weight: Any, held_out: Mapping[str, Any]
    ) -> None:
        import numpy as np

        given: dict[str, Any] = {**held_out, **self._labels}
        given["params"] = estimator.get_params() | given.get("params", {})
        if self._features:
            given["features"] = {name: _column(X, name) for name in self._features}
        if np.ndim(y) == 2 and np.shape(y)[1] > 1 and hasattr(y, "columns"):
            given["output"] = list(y.columns)
        # Plain arrays, since scikit-learn pairs rows by position whatever their indexes say.
        Logger(self._url, _token_in(self._token_file), project=self._project, spool=self._spool).log(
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


@functools.cache
def _token_file(token: str) -> IO[str]:
    """Takes a token to the workers without putting it in a pickle. It is private, and goes at the exit."""
    file = tempfile.NamedTemporaryFile("w", prefix="evalbook-")  # noqa: SIM115
    file.write(token)
    file.flush()
    return file


def _token_in(path: str | None) -> str | None:
    with suppress(OSError):  # On another machine, or in a later job, the environment's token applies.
        return Path(path).read_text() if path else None
    return None


def _column(rows: Any, name: str) -> Any:
    try:
        return rows[name]
    except Exception:  # Each library has an error of its own.
        raise ValueError(f"`features` names {name!r}, but X is not a data frame with that column.") from None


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
) -> LoggingScorer:
    """For `scoring=` in scikit-learn. It returns `metric`, negated if it is an error, so higher is better.

    `features` names the columns of X to log beside the pairs.
    """
    if metric not in _FUNCTIONS:
        raise ValueError(f"`metric` must be one of {', '.join(_FUNCTIONS)}, not {metric!r}.")
    check_arguments(labels, Labels)
    # A wrong label raises now, and not after the first fit. What is kept is plain, with no secret in it.
    checked = labels_of(name, None, labels)
    kept = {key: checked[key] for key, value in labels.items() if value is not None and key in checked}
    features = [features] if isinstance(features, str) else list(features)
    return LoggingScorer(name, metric, features, Logger(url, token, spool=spool), token, kept)
