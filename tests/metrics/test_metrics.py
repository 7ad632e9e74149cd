"""Rules that hold over the whole registry, against scikit-learn and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from scipy import stats
from sklearn import metrics as sk

from evalbook.metrics import registry
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition
from evalbook.metrics.scorer import Scorer
from evalbook.out_of_core import hashing
from evalbook.out_of_core.groupings import Grouping


def score(actual, predicted, weight=None, slices=None, **more):
    arrays = [None if each is None else np.array(each, dtype=float) for each in (actual, predicted, weight)]
    partition = Partition(len(actual), arrays[2], slices=slices)
    found = Scorer(Pairs(*arrays, **more), partition).score(list(registry.BUILT_IN.values()))
    for each in found.values():
        assert set(np.flatnonzero(~np.isfinite(each.values))) == set(each.reasons)
    return {name: each.values if slices else each.values[0] for name, each in found.items()}


def ordinary(size, seed=0):
    rng = np.random.default_rng(seed)
    actual = rng.gamma(4, 10, size).round(1) + 1
    return actual, actual * rng.lognormal(0, 0.3, size), rng.uniform(0.1, 3, size)


@pytest.mark.parametrize("size", [2, 7, 1000, 40_001])
def test_fractional_weights_agree_with_scikit_learn(size):
    actual, predicted, weight = ordinary(size)
    oracles = {"r2": sk.r2_score, "median_ae": sk.median_absolute_error}
    oracles |= {"d2_absolute": sk.d2_absolute_error_score, "mape": sk.mean_absolute_percentage_error}
    found = score(actual, predicted, weight)
    for name, oracle in oracles.items():
        assert found[name] == approx(oracle(actual, predicted, sample_weight=weight), rel=1e-9)


small = st.integers(-30, 30)
rows = st.lists(st.tuples(small, small, st.integers(0, 4)), min_size=1, max_size=12).filter(
    lambda r: any(w for *_, w in r)
)


@given(rows)
def test_whole_weights_are_repeated_rows(rows):
    actual, predicted, weight = np.array(rows).T
    extras = {"scale": np.abs(actual) + 1.0, "quantiles": {0.2: predicted - 3.0, 0.9: predicted + 2.0}}
    repeated = {
        "scale": extras["scale"].repeat(weight),
        "quantiles": {q: v.repeat(weight) for q, v in extras["quantiles"].items()},
    }
    expected = score(actual.repeat(weight), predicted.repeat(weight), **repeated)
    assert score(actual, predicted, weight, **extras) == approx(expected, nan_ok=True, abs=1e-9)


@given(rows, st.sampled_from([0, 1e9, -1e15]), st.sampled_from([2.0**-60, 1, 2.0**100]))
def test_awkward_inputs_agree_with_exact_arithmetic(rows, shift, scale):
    exact = [
        ((Fraction(shift) + a) * Fraction(scale), (Fraction(shift) + p) * Fraction(scale), w)
        for a, p, w in rows
    ]

    def mean(term):
        return sum(w * term(a, p) for a, p, w in exact) / sum(w for *_, w in exact)

    centre, bias, mse = mean(lambda a, p: a), mean(lambda a, p: p - a), mean(lambda a, p: (p - a) ** 2)
    spread = mean(lambda a, p: (a - centre) ** 2)
    found = score(*zip(*exact, strict=True))
    assert (found["mae"], found["mse"]) == approx((mean(lambda a, p: abs(p - a)), mse), rel=1e-12, abs=0)
    expected = (float(1 - mse / spread), float(1 - (mse - bias**2) / spread)) if spread else (np.nan, np.nan)
    assert (found["r2"], found["explained_variance"]) == approx(expected, rel=1e-10, abs=1e-10, nan_ok=True)


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(st.tuples(finite, finite, st.floats(1e-300, 1e300)), min_size=1, max_size=6))
def test_any_finite_input_gives_a_value_in_range_or_a_reason(rows):
    for name, value in score(*zip(*rows, strict=True)).items():
        low, high = registry.BUILT_IN[name].bounds
        assert np.isnan(value) or (low is None or value >= low) and (high is None or value <= high), name  # noqa: RUF021


@pytest.mark.parametrize(("count", "weighted"), [(3, False), (3, True), (300, False), (300, True)])
def test_a_slice_scores_as_its_rows_do_alone(count, weighted):
    actual, predicted, weight = ordinary(50_000)
    codes = np.random.default_rng(1).integers(0, count, len(actual))
    sliced = score(actual, predicted, weight if weighted else None, Grouping(codes, count))
    for code in (0, count // 2, count - 1):
        inside = codes == code
        alone = score(actual[inside], predicted[inside], weight[inside] if weighted else None)
        assert {name: values[code] for name, values in sliced.items()} == approx(alone, nan_ok=True)


def test_ranks_are_exact_for_values_that_differ_in_their_last_bits():
    rng = np.random.default_rng(0)
    actual, predicted = (sign * (1 + rng.integers(0, 5000, 9000) * 2.0**-52) for sign in (1, -1))
    assert score(actual, predicted)["spearman_r"] == approx(stats.spearmanr(actual, predicted)[0])


def fingerprint(keys, actual, weight=None):
    return hashing.fingerprint(
        None if keys is None else hashing.integer_keys(keys), np.array(actual, dtype=float), weight
    )


@given(st.lists(st.floats(1e-30, 1e30), min_size=2, max_size=20, unique_by=np.float32))
def test_the_fingerprint_ignores_precision_and_order_but_nothing_else(actual):
    ids, ones = np.arange(len(actual)), np.ones(len(actual))
    same = [(ids, actual), (ids[::-1], actual[::-1]), (ids, np.float32(actual)), (ids, actual, ones)]
    other = [
        (ids, actual[::-1]),
        (ids + 1, actual),
        (ids, actual, ones * 2),
        (None, actual),
        (None, actual[::-1]),
    ]
    assert len({fingerprint(*each) for each in same}) == 1
    assert len({fingerprint(*each) for each in [same[0], *other]}) == 6
