"""Skill, 1 - b / a, with an interval that allows for the uncertainty of both values."""

from dataclasses import replace

import numpy as np

from evalbook.scoring.inference import Difference
from evalbook.scoring.influence import Influence, Scatter, StandardErrors, influence
from evalbook.scoring.metrics import Metric
from evalbook.scoring.pairs import Floats
from evalbook.scoring.scorer import Scorer
from evalbook.scoring.variance import Estimator


@np.errstate(all="ignore")
def ratio_error(
    a: Scorer, b: Scorer, metric: Metric, estimator: Estimator, cells_are_sampled: bool
) -> Floats:
    """The standard error of log(b / a) on a partition of one slice, by the delta method."""
    errors = StandardErrors([a, b], [metric], estimator)
    of_a, of_b = (
        _relative(
            influence(scorer, metric, side, cells_are_sampled=cells_are_sampled),
            scorer.score([metric])[metric.name].values,
        )
        for side, scorer in enumerate((a, b))
    )
    (variance,) = errors.of([of_b.minus(of_a)])
    return np.sqrt(variance.value)


def _relative(whole: Influence, value: Floats) -> Influence:
    """As a share of the value, the scatter of its repeats included."""
    scatters = tuple(
        Scatter(
            each.repeats, [gap / value for gap in each.gaps], [i.scaled(1 / value) for i in each.influences]
        )
        for each in whole.scatters
    )
    return replace(whole.scaled(1 / value), scatters=scatters)


@np.errstate(all="ignore")
def interval(difference: Difference, error: Floats, alpha: float) -> tuple[Floats, Floats]:
    """The difference's interval on the scale of log(b / a), whose standard error is `error`.

    It keeps the difference's t statistic, so it excludes 0 exactly where that test rejects.
    """
    a, delta = difference.a.values, difference.delta
    log_ratio = np.log1p(delta / a)
    null_error = difference.null_error * np.where(delta == 0, 1 / a, log_ratio / delta)
    error = np.where(np.isfinite(error), error, null_error)
    low, high = replace(difference, delta=log_ratio, null_error=null_error, error=error).interval(alpha)
    return 0 - np.expm1(high), 0 - np.expm1(low)
