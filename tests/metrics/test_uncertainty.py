import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx  # noqa: PT013
from scipy import stats
from statsmodels.tsa.stattools import acovf

from benchmarks import simulation
from evalbook.metrics import registry
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition
from evalbook.metrics.scorer import Scorer
from evalbook.out_of_core.chunked import Subset
from evalbook.out_of_core.groupings import Grouping
from evalbook.statistics import inference, variance
from evalbook.statistics.variance import Dependence


def p_value(first, second, **dependence):
    partition, actual = Partition(len(first)), np.zeros(len(first))
    a, b = (Scorer(Pairs(actual, errors), partition) for errors in (first, second))
    estimator = variance.estimator(partition, [Dependence(**dependence)])
    return inference.differences(a, b, [registry.BUILT_IN["mse"]], estimator)["mse"].p_value[0]


def test_equal_groups_agree_with_the_cluster_robust_test_of_statsmodels():
    first, second = np.random.default_rng(0).normal(size=(2, 600))
    codes = np.arange(600) % 30
    fit = sm.OLS(second**2 - first**2, np.ones(600)).fit(
        cov_type="cluster", cov_kwds={"groups": codes}, use_t=True
    )
    assert p_value(first, second, group=Grouping(codes, 30)) == approx(fit.pvalues[0])


@pytest.mark.parametrize("kernel", ["acf", "bartlett"])
@pytest.mark.parametrize(
    ("size", "horizon", "seed"), [(100, 1, 0), (100, 4, 0), *((12, 5, seed) for seed in range(6))]
)
def test_diebold_mariano_follows_its_published_formula(kernel, size, horizon, seed):
    first, second = np.random.default_rng(seed).normal(size=(2, size))
    losses = second**2 - first**2
    covariances = acovf(losses, nlag=horizon - 1, fft=False)
    taper = 1 - np.arange(1, horizon) / horizon if kernel == "bartlett" else 1
    spread, used = covariances[0] + 2 * np.sum(taper * covariances[1:]), horizon
    if spread <= 0:
        spread, used = covariances[0], 1
    statistic = (
        losses.mean()
        / np.sqrt(spread / size)
        * np.sqrt((size + 1 - 2 * used + used * (used - 1) / size) / size)
    )
    order = np.random.default_rng(9).permutation(size)
    found = p_value(first[order], second[order], time=Grouping(order, size), horizon=horizon, kernel=kernel)
    assert found == approx(2 * stats.t.sf(abs(statistic), size - 1))


@pytest.mark.parametrize(
    "name", [m.name for m in registry.BUILT_IN.available(quantiles=False) if m.name not in ("max_ae", "mase")]
)
def test_the_interval_of_one_run_is_as_wide_as_its_sampling_spread(name):
    rng, metric = np.random.default_rng(0), registry.BUILT_IN[name]
    values, widths = [], []
    for _ in range(60):
        actual = rng.uniform(10, 50, 3000)
        partition = Partition(len(actual))
        scorer = Scorer(Pairs(actual, actual * rng.lognormal(0, 0.3, len(actual))), partition)
        scores, ends = inference.intervals(
            scorer, [metric], variance.estimator(partition, [Dependence()]), 0.05
        )
        low, high = ends[name]
        values.append(scores[name].values[0])
        widths.append(high[0] - low[0])
    assert np.mean(widths) == approx(2 * 1.96 * np.std(values), rel=0.3)


@pytest.mark.parametrize("design", simulation.DESIGNS, ids=lambda design: design.name)
def test_false_winners_are_rare(design):
    # 150 trials leave the rate uncertain by about 1.8 points. benchmarks/simulation.py runs 2,000.
    assert simulation.false_winners(design, trials=150) <= 0.1


@pytest.mark.parametrize("gap", [1, 1e-3, 1e-9])
def test_the_short_cut_for_equal_weights_gives_what_the_rows_give(gap):
    rng, size = np.random.default_rng(0), 40_000
    actual = rng.uniform(10, 50, size)
    first = actual + rng.normal(size=size)
    second = first + gap * rng.normal(size=size)

    def p_values(weight):
        partition = Partition(size, weight)
        a, b = (Scorer(Pairs(actual, predicted, weight), partition) for predicted in (first, second))
        wanted = registry.BUILT_IN.available(quantiles=False, stored_only=True)
        found = inference.differences(a, b, wanted, variance.estimator(partition, [Dependence()]))
        return {name: each.p_value[0] for name, each in found.items()}

    assert p_values(None) == approx(p_values(np.ones(size)), rel=1e-3, nan_ok=True)


@pytest.mark.parametrize("kernel", ["acf", "bartlett"])
def test_a_slice_has_the_long_horizon_variance_that_it_has_alone(kernel):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 3, 300)
    values = rng.normal(size=300).cumsum()
    influence = (values - np.bincount(codes, values)[codes] / np.bincount(codes)[codes]) * 1e3**codes

    def found(partition):
        estimator = variance.estimator(partition, [variance.Dependence(horizon=7, kernel=kernel)])
        totals = partition.totals(
            (estimator.width,), lambda own, span: estimator.adder(span)(own, span.take(influence))
        )
        return estimator.finish(totals).value

    alone = [found(Partition(300, rows=Subset(codes == code)))[0] for code in range(3)]
    assert found(Partition(300, slices=Grouping(codes, 3))) == approx(alone)
