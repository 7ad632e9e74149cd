"""Units that only their behaviour shows, and a second kind of dependence beside a declared one."""

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

from benchmarks import simulation
from evalbook.domain.questions import CompareQuestion
from evalbook.out_of_core.chunked import Computed
from evalbook.pair_queries.columns import FrameColumns
from evalbook.protocol.roles import Roles
from evalbook.services.compare.paired_test import PairedRuns
from tests.api.test_dependence import INDEPENDENT, p_value

ROWS = np.arange(1200)
DAY_ONE = np.datetime64("2026-01-01")


def codes(seed, count, size=1200):
    return np.random.default_rng(seed).permutation(np.arange(size) % count)


def as_text(values):
    return np.char.add("no. ", values.astype(str))


def shared_within(*groupings):
    """Two equal models' errors."""
    rng = np.random.default_rng(100)
    noise = rng.normal(size=(2, len(groupings[0])))
    return noise + sum(rng.normal(size=(2, each.max() + 1))[:, each] for each in groupings)


def log(api, columns, errors, **roles):
    actual = np.random.default_rng(9).normal(50, 9, len(errors[0]))
    for name, each in zip("ab", errors, strict=True):
        api.frame(name, pl.DataFrame({**columns, "actual": actual, "predicted": actual + each}), **roles)


@pytest.mark.parametrize(
    ("written", "count"), [(as_text, 13), (as_text, 40), (np.asarray, 40), (as_text, 400)]
)
def test_units_are_found_whatever_their_column_is_called(lite, written, count):
    farm = codes(0, count)
    columns = {"farm": written(farm), "acres": farm * 7 % 23, "weather": as_text(codes(1, 4))}
    log(lite, columns, shared_within(farm))
    assert "because errors are alike within 'farm';" in lite.compare()["method"]
    assert p_value(lite) == approx(max(p_value(lite, group=each, time="") for each in ("farm", "")))


def test_every_answer_allows_for_them_and_says_so(lite):
    farm = codes(0, 40)
    log(lite, {"farm": as_text(farm), "x": codes(1, 3)}, shared_within(farm))
    compared, rules = lite.compare(), [{"metric": "rmse", "max_worsening": 0.02}]
    (rule,) = lite.call("POST", "/gate", {"candidate": "b", "baseline": "a", "rules": rules})["rules"]
    second = lite.get("/leaderboard", metric="rmse")["boards"][0]["entries"][1]
    segments, alone = lite.get("/compare/segments", a="a", b="b"), lite.get("/runs/a/metrics")
    assert all("'farm'" in each["method"] for each in (compared, rule, second, segments, alone))
    assert rule["interval"] == approx(compared["metrics"]["rmse"]["interval"])
    assert second["p_value"] == approx(compared["metrics"]["rmse"]["p_value"])
    declared = lite.get("/runs/a/metrics", group="farm", time="")
    assert alone["intervals"]["mae"] == approx(declared["intervals"]["mae"])


@pytest.mark.parametrize("kind", ["few", "measurement", "broad", "uneven", "hour", "rarely repeated"])
def test_other_columns_in_which_errors_are_alike_are_no_units(lite, kind):
    values = {
        "few": codes(0, 12),
        "broad": np.maximum(codes(0, 80) - 40, 0),
        "uneven": np.minimum(codes(0, 18), 14),
        "rarely repeated": codes(0, 1000),
    }.get(kind, codes(0, 24))
    errors = shared_within(values)
    if kind == "measurement":
        errors = np.random.default_rng(1).normal(size=(2, 1200)) + np.outer([0, 0.2], values)
    log(lite, {kind: values if kind in ("measurement", "hour") else as_text(values)}, errors)
    assert lite.compare()["method"] == INDEPENDENT


def test_an_actual_that_is_a_whole_number_is_no_unit(lite):
    actual = codes(0, 40)
    for name, each in zip("ab", shared_within(actual), strict=True):
        lite.frame(name, pl.DataFrame({"sold": actual, "predicted": actual + each}), actual="sold")
    assert lite.compare()["method"] == INDEPENDENT


@pytest.mark.parametrize("in_the_call", [False, True])
@pytest.mark.parametrize(("role", "other"), [("time", "'patient_id'"), ("group", "'date'")])
def test_the_other_role_is_looked_for_beside_a_declared_one(lite, role, other, in_the_call):
    patient, day = codes(0, 40), codes(1, 60)
    both = {"group": "patient_id", "time": "date"}
    declared = {role: both[role]}
    errors = shared_within(patient if role == "time" else day)
    log(lite, {"patient_id": patient, "date": DAY_ONE + day}, errors, **({} if in_the_call else declared))
    asked = declared if in_the_call else {}
    assert other in lite.compare(**asked)["method"]
    assert p_value(lite, **asked) == approx(p_value(lite, **both))
    assert p_value(lite, **asked) > p_value(lite, **{"group": "", "time": ""} | declared)


@pytest.mark.parametrize(("columns", "cause"), [({"week": ROWS // 20}, "'week'"), ({}, "neighbouring rows")])
def test_time_without_dates_is_looked_for_beside_an_average_over_series(lite, columns, cause):
    shocks = simulation.autoregressive(np.random.default_rng(0), (2, 60), 0.5)[:, ROWS // 20]
    log(lite, {"line": ROWS % 20, **columns}, shared_within(ROWS % 20) + shocks)
    method = lite.compare(average_by="line")["method"]
    assert cause in method
    assert "long-run variance" in method


def test_what_a_declared_group_explains_is_not_found_again(lite):
    cow = ROWS // 10
    farm, born = codes(2, 30, 120)[cow], DAY_ONE + codes(1, 50, 120)[cow]
    log(lite, {"cow": cow, "farm": as_text(farm), "born": born}, shared_within(cow), group="cow")
    assert lite.compare()["method"] == "Paired t test on the sums of 120 groups"
    log(lite, {"cow": cow, "farm": as_text(farm)}, shared_within(cow, farm), group="cow")
    assert "30 groups, because errors are alike within 'farm'" in lite.compare()["method"]


@pytest.mark.parametrize("roles", [{}, {"group": "farm"}])
def test_units_that_cut_across_each_other_are_clustered_two_ways(lite, roles):
    order = codes(0, 1200)
    farm, shop = order % 40, order // 40
    errors = shared_within(farm, shop)
    log(lite, {"farm": as_text(farm), "shop": as_text(shop)}, errors, **roles)
    change = np.abs(errors[1]) - np.abs(errors[0])
    by_farm, by_shop, by_both = (
        stats.sem(np.bincount(each, change) / np.bincount(each)) ** 2 for each in (farm, shop, order)
    )
    variance = by_farm + by_shop - by_both
    freedom = variance / (by_farm / 39 + (by_shop - by_both) / 29)
    expected = 2 * stats.t.sf(abs(change.mean()) / variance**0.5, freedom)
    assert lite.compare()["metrics"]["mae"]["p_value"] == approx(expected)
    assert all(each["metrics"]["mae"]["p_value"] for each in lite.compare(by="farm")["slices"])


def test_shocks_that_the_cosines_miss_still_widen_a_panel(lite):
    day, noise = ROWS // 20, np.random.default_rng(0).normal(size=(2, 1200))
    log(lite, {"line": ROWS % 20, "at": day}, noise + np.outer([0, 3], day % 2), group="line", time="at")
    by_day = lite.compare(group="at", time="")["metrics"]["mae"]["interval"]
    assert np.diff(lite.compare()["metrics"]["mae"]["interval"]) == approx(np.diff(by_day), rel=0.1)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_large_run_has_only_a_sample_of_its_other_columns_read(is_sorted):
    size, read = 1_000_000, []
    farm = np.arange(size) * 40 // size if is_sorted else codes(0, 40, size)
    columns = {f"x{index}": codes(index + 1, 50, size) for index in range(3)}
    columns |= {"farm": farm, "at": np.arange(size) % 500, "actual": np.zeros(size)}

    class Counted(FrameColumns):
        def field(self, field):
            column = super().field(field)
            return Computed(size, lambda rows: read.append((field, len(own := column[rows]))) or own)

    roles = Roles("actual", "predicted", time="at")
    runs = [Counted("", roles, pl.DataFrame(columns | {"predicted": each})) for each in shared_within(farm)]
    assert "'farm'" in PairedRuns(*runs, CompareQuestion(["mae"], metric="mae")).test().method
    assert sum(rows for name, rows in read if name == "x0") < size


@pytest.mark.parametrize("gap", [False, True])
def test_whole_floats_are_codes_as_integers_are(lite, gap):
    kiln = codes(0, 40)
    written = np.where(gap & (ROWS == 3), np.nan, kiln * 7.0)
    log(lite, {"kiln": written, "heat": kiln + 0.5}, shared_within(kiln))
    assert "because errors are alike within 'kiln';" in lite.compare()["method"]
