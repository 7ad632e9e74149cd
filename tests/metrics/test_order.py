"""Quantiles and ranks are exact by each of the ways in which they are found."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata

from evalbook.metrics import quantiles, terms
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.partition import Partition
from evalbook.metrics.quantiles import Sorted
from evalbook.metrics.scorer import Scorer
from evalbook.out_of_core import spill
from evalbook.out_of_core.chunked import Subset
from evalbook.out_of_core.groupings import Grouping
from tests.support.little_room import shrink

SHAPES = {
    "spread": lambda rng, n: rng.standard_cauchy(n),
    "few values": lambda rng, n: rng.integers(-2, 3, n).astype(float),
    "mostly zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.1) + 0.0,
    "one value": lambda rng, n: np.full(n, 7.0),
    "rising": lambda rng, n: np.arange(n) * 1e290,
}


@pytest.mark.parametrize("way", ["sorting", "brackets", "brackets that miss", "buckets"])
@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=6)
@given(st.sampled_from([None, 1, 0.1, 1e-300]), st.sampled_from([1, 3]), st.integers(0, 1000))
def test_quantiles_and_ranks_equal_those_of_repeated_rows(shape, way, unit, cells, seed):
    rng, size = np.random.default_rng(seed), 3000
    values, codes, chosen = SHAPES[shape](rng, size), rng.integers(0, cells, size), rng.random(size) < 0.9
    copies = np.ones(size, int) if unit is None else rng.integers(0, 4, size)
    levels = [0.013, 0.5, 0.9]
    with pytest.MonkeyPatch.context() as patch:
        if way != "sorting":
            shrink(patch)
            patch.setattr(spill, "ROWS_IN_MEMORY", 0 if way == "buckets" else 10 * size)
        if way == "brackets that miss":
            patch.setattr(quantiles, "_MARGIN", 0)
        weight = None if unit is None else copies * float(unit)
        partition = Partition(size, weight, rows=Subset(chosen), slices=Grouping(codes, cells))
        scorer = Scorer(Pairs(values, values), partition)
        found = [scorer.quantile(terms.actual, level) for level in (*levels, 1)]
        ranks = scorer.ranks(terms.actual)[:]
    for cell in range(cells):
        rows = np.flatnonzero(chosen & (codes == cell)).repeat(copies[chosen & (codes == cell)])
        method = "linear" if unit in (None, 1) else "averaged_inverted_cdf"
        expected = np.quantile(values[rows], levels, method=method)
        assert [each[cell] for each in found[:-1]] == pytest.approx(expected, rel=1e-12)
        scale = 1 if unit in (None, 1) else len(rows)
        assert ranks[rows] * scale == pytest.approx(rankdata(values[rows]) - 0.5)
        assert found[-1][cell] == values[rows].max()


def test_a_tie_at_both_ends_of_a_bracket_counts_once(monkeypatch):
    shrink(monkeypatch)
    values = np.repeat([1.0, 2, 3], 100)
    monkeypatch.setattr(quantiles, "_brackets", lambda *_: [(np.array([2.0]), np.array([2.0]))])
    assert Scorer(Pairs(values, values), Partition(300)).quantile(terms.actual, 0.9) == 3


def test_many_light_rows_around_a_quantile_are_not_all_held_at_once(monkeypatch):
    """A narrow share of the weight can be most of the rows."""
    shrink(monkeypatch, chunk=5000)
    values = np.random.default_rng(0).permutation(100_001).astype(np.float64)
    weights = np.where(np.abs(values - 50_000) > 25_000, 100_000.0, 1.0)
    sizes, sort = [], Sorted.__init__

    def counting(self, entries, passed):
        sizes.append(len(entries.values))
        sort(self, entries, passed)

    monkeypatch.setattr(Sorted, "__init__", counting)
    scorer = Scorer(Pairs(values, values), Partition(len(values), weights))
    assert scorer.quantile(terms.actual, 0.5) == 50_000
    assert max(sizes) <= spill.ROWS_IN_MEMORY
