"""Each metric of the registry against a definition that shares no code with it."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from evalbook.metrics import registry
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition
from evalbook.metrics.scorer import Scorer

LEVELS = (0.1, 0.5, 0.8)


def from_sklearn(function):
    return lambda p: function(p.actual, p.predicted, sample_weight=p.weight)


def mean(values, pairs):
    return np.average(values, weights=pairs.weight)


def repeated(values, pairs):
    """The weights here are whole numbers, so they stand for repeated rows."""
    return values if pairs.weight is None else values.repeat(pairs.weight.astype(int))


def miss(pairs):
    return np.abs(pairs.predicted - pairs.actual)


def pinball(pairs):
    return np.mean(
        [
            sk.mean_pinball_loss(pairs.actual, forecast, alpha=level, sample_weight=pairs.weight)
            for level, forecast in pairs.quantiles.items()
        ]
    )


def interval_score(pairs):
    low, high = pairs.quantiles[0.1], pairs.quantiles[0.8]
    below = np.where(pairs.actual < low, (low - pairs.actual) / 0.1, 0)
    above = np.where(pairs.actual > high, (pairs.actual - high) / 0.2, 0)
    return mean(high - low + below + above, pairs)


def wis(pairs):
    """Equation 1 of Bracher et al. (2021)."""
    total = np.abs(pairs.actual - pairs.quantiles[0.5]) / 2
    for alpha, low, high in ((0.05, 0.025, 0.975), (0.2, 0.1, 0.9)):
        low, high = pairs.quantiles[low], pairs.quantiles[high]
        outside = np.maximum(low - pairs.actual, 0) + np.maximum(pairs.actual - high, 0)
        total += alpha / 2 * (high - low + 2 / alpha * outside)
    return mean(total / 2.5, pairs)


def crossing_rate(pairs):
    rows = zip(*(pairs.quantiles[level] for level in LEVELS), strict=True)
    return mean([list(row) != sorted(row) for row in rows], pairs)


ORACLES = {
    "mae": from_sklearn(sk.mean_absolute_error),
    "mse": from_sklearn(sk.mean_squared_error),
    "rmse": from_sklearn(sk.root_mean_squared_error),
    "r2": from_sklearn(sk.r2_score),
    "mape": from_sklearn(sk.mean_absolute_percentage_error),
    "msle": from_sklearn(sk.mean_squared_log_error),
    "rmsle": from_sklearn(sk.root_mean_squared_log_error),
    "explained_variance": from_sklearn(sk.explained_variance_score),
    "d2_absolute": from_sklearn(sk.d2_absolute_error_score),
    "poisson_deviance": from_sklearn(sk.mean_poisson_deviance),
    "gamma_deviance": from_sklearn(sk.mean_gamma_deviance),
    "mean_error": lambda p: mean(p.predicted, p) - mean(p.actual, p),
    "median_ae": lambda p: np.median(repeated(miss(p), p)),
    "p90_ae": lambda p: np.percentile(repeated(miss(p), p), 90),
    "p99_ae": lambda p: np.percentile(repeated(miss(p), p), 99),
    "max_ae": lambda p: sk.max_error(p.actual, p.predicted),
    "smape": lambda p: mean(miss(p) / ((np.abs(p.actual) + np.abs(p.predicted)) / 2), p),
    "wape": lambda p: repeated(miss(p), p).sum() / repeated(np.abs(p.actual), p).sum(),
    "mase": lambda p: sk.mean_absolute_error(
        p.actual / p.scale, p.predicted / p.scale, sample_weight=p.weight
    ),
    "rmsse": lambda p: mean(miss(p) ** 2 / p.squared_scale, p) ** 0.5,
    "coverage_80": lambda p: mean((p.quantiles[0.1] <= p.actual) & (p.actual <= p.quantiles[0.9]), p),
    "coverage_95": lambda p: mean((p.quantiles[0.025] <= p.actual) & (p.actual <= p.quantiles[0.975]), p),
    "pearson_r": lambda p: stats.pearsonr(repeated(p.actual, p), repeated(p.predicted, p))[0],
    "spearman_r": lambda p: stats.spearmanr(repeated(p.actual, p), repeated(p.predicted, p))[0],
    "pinball": pinball,
    "wis": wis,
    "wql": lambda p: 2 * pinball(p) / mean(np.abs(p.actual), p),
    "coverage": lambda p: mean((p.quantiles[0.1] <= p.actual) & (p.actual <= p.quantiles[0.8]), p),
    "interval_width": lambda p: mean(p.quantiles[0.8], p) - mean(p.quantiles[0.1], p),
    "interval_score": interval_score,
    "crossing_rate": crossing_rate,
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("size", [7, 20_001])
@pytest.mark.parametrize("name", registry.BUILT_IN)
def test_every_metric_agrees_with_its_oracle(name, size, weighted):
    assert name in ORACLES, f"Write an oracle for {name}."
    rng = np.random.default_rng(size)
    actual = rng.gamma(4, 10, size).round(1) + 1
    predicted = actual * rng.lognormal(0, 0.3, size)
    weight = rng.integers(1, 5, size).astype(float) if weighted else None
    levels = (0.025, 0.1, 0.5, 0.9, 0.975) if name.startswith(("coverage_", "wis")) else LEVELS
    quantiles = {level: predicted + 20 * (level - 0.5) + rng.normal(0, 4, size) for level in levels}
    pairs = Pairs(actual, predicted, weight, rng.uniform(1, 9, size), quantiles, rng.uniform(1, 9, size))
    found = Scorer(pairs, Partition(size, weight)).score([registry.BUILT_IN[name]])[name].values[0]
    assert found == pytest.approx(ORACLES[name](pairs), rel=1e-9)
