"""One scan gives sums that merge, and keeps its digits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from evalbook.metrics import terms
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition
from evalbook.metrics.registry import BUILT_IN
from evalbook.metrics.scorer import Scorer
from evalbook.out_of_core.chunked import Computed
from evalbook.statistics import inference, variance

OF_MEANS = [
    metric
    for metric in BUILT_IN.available(quantiles=False, stored_only=True)
    if not metric.quantile and not metric.requires
]


def sums_of(actual, predicted, weight=None):
    scorer = Scorer(Pairs(actual, predicted, weight), Partition(len(actual), weight))
    scorer.score(OF_MEANS)
    return scorer.sums


@given(st.integers(0, 1000), st.integers(1, 59), st.sampled_from([0, 1e6]), st.booleans())
def test_the_sums_of_two_parts_add_up_to_those_of_the_whole(seed, cut, level, weighted):
    rng = np.random.default_rng(seed)
    actual = level + np.sort(rng.gamma(2, 5, 60))
    columns = [actual, actual + rng.gamma(2, 1, 60)]
    if weighted:
        columns.append(rng.uniform(0.1, 1, 60) * np.where(np.arange(60) < cut, 1, 40))
    merged = sums_of(*(each[:cut] for each in columns)) + sums_of(*(each[cut:] for each in columns))
    whole = sums_of(*columns)
    for metric in OF_MEANS:
        assert merged.value(metric) == approx(whole.value(metric), rel=1e-8), metric.name


def test_a_variance_keeps_its_digits_if_the_first_row_is_far_off_and_counts_little():
    actual = np.array([1e9, 1.0, 2.0, 3.0])
    sums = sums_of(actual, actual + 1, np.array([1e-30, 1, 1, 1]))
    assert sums.means[terms.variance(terms.actual)] == approx(2 / 3, rel=1e-9)


@pytest.mark.parametrize("names", [["mse"], ["mae", "rmse", "wape", "mean_error", "max_ae"]])
def test_a_comparison_of_means_reads_each_row_once(names):
    rng, size, read = np.random.default_rng(0), 200_000, []
    actual, *predicted = rng.normal(10, 1, (3, size))
    counted = Computed(size, lambda rows: read.append(rows.stop - rows.start) or actual[rows])
    partition = Partition(size)
    a, b = (Scorer(Pairs(counted, each), partition) for each in predicted)
    estimator = variance.estimator(partition, [variance.Dependence()])
    found = inference.differences(a, b, [BUILT_IN[name] for name in names], estimator)
    assert 0 < found[names[0]].p_value[0] < 1
    assert sum(read) == size


@pytest.mark.parametrize("scale", [1e-75, 1e-55, 1e55, 1e75])
def test_a_p_value_does_not_depend_on_the_unit_even_where_products_leave_the_range_of_floats(scale):
    def p_value(unit):
        actual, *predicted = unit * np.random.default_rng(0).lognormal(size=(3, 200))
        partition = Partition(200)
        a, b = (Scorer(Pairs(actual, each), partition) for each in predicted)
        estimator = variance.estimator(partition, [variance.Dependence()])
        return inference.differences(a, b, [BUILT_IN["rmse"]], estimator)["rmse"].p_value[0]

    assert p_value(scale) == approx(p_value(1), rel=1e-9)
