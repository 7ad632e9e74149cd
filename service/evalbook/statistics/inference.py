"""Intervals for one run's metrics, and tests of the difference between two runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evalbook.metrics.partition import Partition
from evalbook.metrics.registry import Metric
from evalbook.metrics.scorer import Score, Scorer
from evalbook.metrics.sums import Sums
from evalbook.out_of_core.chunked import Floats
from evalbook.out_of_core.groupings import Codes, Grouping
from evalbook.statistics import variance as variances
from evalbook.statistics.influence import Influence, RepeatScatter, StandardErrors, gradient, influence
from evalbook.statistics.variance import Dependence, Estimator, Variance, critical

_ROUNDING = 1e-9  # A standard error below this share of the difference is rounding noise.


@dataclass(frozen=True)
class Difference:
    """How one metric differs between runs a and b on every slice, and how sure that is.

    Each array has a value for each slice. Whatever cannot be known is NaN.
    """

    a: Score
    b: Score
    delta: Floats  # b - a.
    worsening: Floats  # Positive where b is worse.
    p_value: Floats
    null_error: Floats  # The standard error if the runs are equally good; the test uses it.
    error: Floats  # The standard error at the observed values.
    freedom: Floats  # The degrees of freedom of the t distribution.
    skew: Floats  # Of the estimate of `delta`.
    luck: Floats  # The share of the variance that is the luck of training.

    @classmethod
    def undefined(cls, slices: int, reason: str) -> "Difference":
        unknown = np.full(slices, np.nan)
        score = Score(unknown, dict.fromkeys(range(slices), reason))
        return cls(score, score, *[unknown] * 8)

    def adjusted(self, tests: int) -> Floats:
        """Bonferroni's p-value for one of several tests."""
        return np.minimum(self.p_value * tests, 1)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """Excludes 0 exactly where the p-value is below `alpha`.

        As in Wilson's interval, the standard error depends on the difference that is tried: it moves
        from `error` at the observed difference to `null_error` at 0.
        """
        with np.errstate(all="ignore"):
            usual, outward_skew = critical(self.freedom, alpha), np.where(self.delta < 0, -1, 1) * self.skew
            to_zero, from_zero = (_skewed_critical(usual, each) for each in (outward_skew, -outward_skew))
            size, significant = np.abs(self.delta), self.p_value < alpha
            null_reach, reach = to_zero * self.null_error, to_zero * self.error
            inward = np.where(
                significant,
                reach / (1 - (null_reach - reach) / size),
                np.maximum(null_reach, size),
            )
            outward = np.where(significant, reach, np.maximum(null_reach, reach)) * from_zero / to_zero
            unknown = np.isnan(self.p_value) | ((null_reach == 0) & (size > 0) & ~significant)
            sign = np.where(unknown, np.nan, np.where(self.delta < 0, -1, 1))
            near, far = self.delta - sign * inward, self.delta + sign * outward
            return np.minimum(near, far), np.maximum(near, far)


@np.errstate(all="ignore")
def intervals(
    scorer: Scorer,
    metrics: Sequence[Metric],
    estimator: Estimator,
    alpha: float,
    *,
    cells_are_sampled: bool = False,
) -> tuple[dict[str, Score], dict[str, tuple[Floats, Floats]]]:
    """The scores, and the ends of the interval of each that has one."""
    errors = StandardErrors([scorer], metrics, estimator)
    scores = scorer.score(metrics)
    usable = [metric for metric in metrics if _has_error(metric, cells_are_sampled, scores[metric.name])]
    found = errors.of([influence(scorer, metric, cells_are_sampled=cells_are_sampled) for metric in usable])
    return scores, {
        metric.name: _within_bounds(
            metric, scores[metric.name].values, critical(each.freedom, alpha) * each.value**0.5
        )
        for metric, each in zip(usable, found, strict=True)
    }


@np.errstate(all="ignore")
def intervals_of_blocks(
    blocks: Sums, owner: Codes, metric: Metric, alpha: float, fewest_terms: int
) -> tuple[Floats, Floats]:
    """The ends of each slice's interval, from consecutive blocks of its rows: the method of batch means.

    The blocks are in order of their slice, the `owner`, and then of time. Their scatter allows for errors
    that are alike within a block, and their slow swings for the rest. Both ends are NaN where a slice
    has too few blocks.
    """
    _, merged = blocks.grouped(owner)
    slopes = gradient(metric, [merged.means[term] for term in metric.terms])
    gaps = (blocks.about(term, merged, owner) - merged.means[term][owner] for term in metric.terms)
    shares = blocks.weight / merged.weight[owner]
    influences = shares * sum(slope[owner] * gap for slope, gap in zip(slopes, gaps, strict=True))
    partition = Partition(
        len(owner), np.maximum(shares, _ROUNDING), slices=Grouping(owner, len(merged.weight))
    )

    def variance(way: Dependence) -> Variance:
        own = variances.estimator(partition, [way])
        return own.finish(
            partition.totals(
                (own.width,), lambda totals, span: own.adder(span)(totals, span.take(influences))
            )
        )

    places = np.arange(len(owner)) - np.searchsorted(owner, owner)
    plain = variance(Dependence())
    slow = variance(Dependence(time=Grouping(places, int(places.max()) + 1), fewest_terms=fewest_terms))
    found = variances.widest([plain, slow])
    reach = critical(found.freedom, alpha) * found.value**0.5
    return _within_bounds(
        metric, merged.value(metric), np.where(plain.freedom > fewest_terms - 0.5, reach, np.nan)
    )


@np.errstate(all="ignore")
def differences(
    a: Scorer, b: Scorer, metrics: Sequence[Metric], estimator: Estimator, *, cells_are_sampled: bool = False
) -> dict[str, Difference]:
    """Both scorers must hold the same actuals and share one partition."""
    errors = StandardErrors([a, b], metrics, estimator)
    scores_a, scores_b = a.score(metrics), b.score(metrics)
    wanted = {
        (metric.name, kind): each
        for metric in metrics
        if _has_error(metric, cells_are_sampled, scores_a[metric.name], scores_b[metric.name])
        for kind, each in _contrasts(a, b, metric, cells_are_sampled).items()
    }
    found = dict(zip(wanted, errors.of(list(wanted.values())), strict=True))
    return {
        metric.name: _difference(
            metric,
            scores_a[metric.name],
            scores_b[metric.name],
            {kind: each for (name, kind), each in found.items() if name == metric.name},
            a.pairs.levels,
        )
        for metric in metrics
    }


def null_contrast(a: Scorer, b: Scorer, metric: Metric, cells_are_sampled: bool = False) -> Influence:
    """The influence on b - a if both are equally good, so that RMSE and R² are tested as MSE is."""
    of_a = influence(a, metric, 0, midway_to=b, cells_are_sampled=cells_are_sampled)
    of_b = influence(b, metric, 1, midway_to=a, cells_are_sampled=cells_are_sampled)
    return of_b.minus(of_a)


def _contrasts(a: Scorer, b: Scorer, metric: Metric, cells_are_sampled: bool) -> dict[str, Influence]:
    """The influences that a comparison needs standard errors of.

    `null` is b - a if the runs are equally good, and `observed` is b - a at their real values. `sum` is b
    + a, for a metric whose ideal value may lie between the two.
    """
    contrasts = {"null": null_contrast(a, b, metric, cells_are_sampled)}
    target = metric.target(a.pairs.levels)
    if metric.combine or target is not None:
        of_a = influence(a, metric, 0, cells_are_sampled=cells_are_sampled)
        of_b = influence(b, metric, 1, cells_are_sampled=cells_are_sampled)
        if target is None:
            contrasts["observed"] = of_b.minus(of_a)
        else:
            contrasts["sum"] = of_b.minus(of_a.scaled(np.array(-1.0)))
    return contrasts


def _difference(
    metric: Metric, a: Score, b: Score, variances: dict[str, Variance], levels: Sequence[float]
) -> Difference:
    delta: Floats = b.values - a.values
    worsening: Floats = metric.loss(b.values, levels) - metric.loss(a.values, levels)
    unknown: Floats = np.full(len(delta), np.nan)
    null = variances.get("null", Variance(unknown, unknown))
    raw_error, freedom = np.sqrt(null.value), null.freedom
    size: Floats = np.maximum(np.abs(a.values), np.abs(b.values))
    null_error: Floats = np.where(
        raw_error <= np.maximum(_ROUNDING * np.abs(delta), 1e-16 * size), 0, raw_error
    )
    error: Floats = np.sqrt(variances["observed"].value) if "observed" in variances else null_error
    # A percentile's influences take only a few values, so no few rows can skew it.
    skew: Floats = np.where((null_error > 0) & (metric.quantile is None), null.skew, 0)
    p_value: Floats = _p_value(delta, null_error, freedom, skew)
    if of_sum := variances.get("sum"):
        # On opposite sides of the ideal value, two runs can differ and be equally far from it.
        target = metric.target(levels) or 0
        opposite = (a.values - target) * (b.values - target) < 0
        of_distances = _p_value(worsening, np.sqrt(of_sum.value), of_sum.freedom, np.zeros(len(delta)))
        p_value = np.where(opposite, np.maximum(p_value, of_distances), p_value)
    error = np.where(np.isfinite(error), error, null_error)
    return Difference(
        a, b, delta, worsening, p_value, null_error, error, freedom, skew, null.luck / null.value
    )


def _p_value(delta: Floats, error: Floats, freedom: Floats, skew: Floats) -> Floats:
    """Of the t test or of Hall's correction of it for skew, whichever is less sure."""
    from scipy.special import stdtr

    t = delta / error
    corrected = t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / 6
    tail = 2 * stdtr(freedom, -np.minimum(np.abs(t), np.abs(corrected)))
    # With the same difference on every unit t is infinite, and only the signs are evidence.
    p_value = np.where(error == 0, np.where(delta == 0, 1, 0.5**freedom), tail)
    return np.where(np.isfinite(delta), p_value, np.nan)


def _skewed_critical(usual: Floats, skew: Floats) -> Floats:
    """The positive t at which both the t test and Hall's correction pass the usual critical value."""
    shifted = usual - skew / 6
    root = np.cbrt(1 + skew * shifted)
    return np.asarray(np.maximum(usual, 3 * shifted / (root**2 + root + 1)))


def rows_needed(n: int, reach: float, margin: float, luck: float, alpha: float) -> int | None:
    """About how many rows make it four in five that an interval's `reach` stays within `margin`.

    None if no number would, because the `luck` of training is too large a share of the variance.
    """
    from scipy.special import ndtri

    if not (reach and margin):
        return None
    allowed = min(margin / reach / (1 + ndtri(0.8) / ndtri(1 - alpha / 2)), 1) ** 2
    if allowed <= luck + 1e-12:
        return None
    return roughly(max(n * (1 - luck) / (allowed - luck), n + 1))


def roughly(count: float) -> int:
    """Rounded up to two digits."""
    unit = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / unit) * unit)


def _has_error(metric: Metric, cells_are_sampled: bool, *scores: Score) -> bool:
    """A maximum has no standard error, though the mean of many series' maxima has."""
    if metric.quantile == 1 and not cells_are_sampled:
        return False
    return all(len(score.reasons) < len(score.values) for score in scores)


def _within_bounds(metric: Metric, value: Floats, reach: Floats) -> tuple[Floats, Floats]:
    """An interval's ends, on a log or logit scale if the metric is bounded, so that they stay in range."""
    low, high = metric.bounds
    if low is not None and high is not None:
        odds = (value - low) / (high - value)
        factor = np.exp(reach * (high - low) / ((value - low) * (high - value)))
        ends = [high - (high - low) / (1 + end) for end in (odds / factor, odds * factor)]
    elif low is not None:
        ends = _log_scale_ends(value, reach, low)
    elif high is not None:
        ends = _log_scale_ends(value, reach, high)
    else:
        ends = [value - reach, value + reach]
    on_a_bound = (value == low) | (value == high)
    exact = (reach == 0) | (on_a_bound & np.isfinite(reach))
    lower, upper = ends
    return np.where(exact, value, lower), np.where(exact, value, upper)


def _log_scale_ends(value: Floats, reach: Floats, bound: float) -> list[Floats]:
    factor = np.exp(reach / (value - bound))
    return [bound + (value - bound) / factor, bound + (value - bound) * factor]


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
        RepeatScatter(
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
