"""Dependence that no role declares, and other ways in which a plain test would name a false winner."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

from benchmarks.simulation import autoregressive

INDEPENDENT = "Paired t test on independent rows"


def log_both(api, columns, errors, actual=None):
    actual = np.random.default_rng(9).normal(50, 9, len(errors[0])) if actual is None else actual
    frames = [pl.DataFrame({**columns, "actual": actual, "predicted": actual + each}) for each in errors]
    for name, frame in zip("ab", frames, strict=True):
        api.frame(name, frame)
    return frames


def p_value(api, *names, **query):
    return api.compare(*names, **query)["metrics"]["rmse"]["p_value"]


def of_patients(rng):
    patient = rng.permutation(np.arange(1000) // 25)
    return patient, [rng.normal(size=40)[patient] + rng.normal(size=1000) for _ in "ab"]


def test_a_date_column_is_used_even_if_the_rows_are_shuffled(lite):
    rng = np.random.default_rng(0)
    order = rng.permutation(365)
    days = [date(2026, 1, 1) + timedelta(days=int(day)) for day in order]
    log_both(lite, {"date": days}, autoregressive(rng, (2, 365), 0.8)[:, order])
    found = lite.compare()
    assert "'date'" in found["method"]
    assert "group=&time=" in found["method"]
    assert p_value(lite) == approx(p_value(lite, time="date"))
    assert lite.compare(group="", time="")["method"] == INDEPENDENT
    assert "'date'" in lite.get("/runs/a/metrics")["method"]


@pytest.mark.parametrize("name", ["patient_id", "PatientID", "series", "Store No", "patient_nbr"])
def test_a_column_that_names_a_unit_is_a_group(lite, name):
    patient, errors = of_patients(np.random.default_rng(1))
    log_both(lite, {name: patient}, errors)
    assert p_value(lite) == approx(p_value(lite, group=name))
    assert p_value(lite) > p_value(lite, group="")


@pytest.mark.parametrize(("name", "values"), [("weather", 8), ("humid", 8), ("weather_id", 4)])
def test_a_category_is_no_group(lite, name, values):
    patient, errors = of_patients(np.random.default_rng(1))
    log_both(lite, {name: patient % values}, errors)
    assert lite.compare()["method"] == INDEPENDENT


def test_columns_in_which_errors_are_not_alike_change_nothing(lite):
    rng = np.random.default_rng(2)
    days = [date(2026, 1, 1) + timedelta(days=day // 5) for day in range(1000)]
    log_both(lite, {"patient_id": np.arange(1000) % 40, "day": days}, rng.normal(size=(2, 1000)))
    assert lite.compare()["method"] == INDEPENDENT


def test_neighbouring_rows_count_unless_they_are_sorted_by_their_target(lite):
    rng = np.random.default_rng(3)
    errors = autoregressive(rng, (2, 500), 0.8)
    log_both(lite, {}, errors)
    assert "neighbouring rows" in lite.compare()["method"]
    log_both(lite, {}, errors, actual=np.sort(rng.normal(size=500)))
    assert lite.compare()["method"] == INDEPENDENT


def test_a_slice_gets_the_test_that_a_filter_for_it_gets(lite):
    patient, errors = of_patients(np.random.default_rng(4))
    log_both(lite, {"patient_id": patient, "ward": np.where(patient < 20, "east", "west")}, errors)
    east = lite.compare(by="ward")["slices"][0]["metrics"]["rmse"]["p_value"]
    assert east == approx(min(1, 2 * p_value(lite, where="ward = 'east'")))


@pytest.mark.parametrize("difference", ["order", "roles", "columns", "shared rows"])
def test_swapping_a_and_b_never_changes_the_p_value(lite, difference):
    rng = np.random.default_rng(5)
    row, errors = np.arange(1000), autoregressive(rng, (2, 1000), 0.8)
    columns = {"id": row, "x": row // 50, "z": row // 10, "actual": rng.normal(size=1000)}
    a, b = (pl.DataFrame(columns).with_columns(predicted=pl.col("actual") + each) for each in errors)
    roles = ({"group": "x"}, {"group": "z"}) if difference == "roles" else ({}, {})
    if difference == "columns":
        a, b = a.with_columns(user_id="x"), b.with_columns(user_id="z")
    else:
        b = b.sample(fraction=0.7 if difference == "shared rows" else 1, shuffle=True, seed=0)
    lite.frame("a", a, **roles[0])
    lite.frame("b", b, **roles[1])
    assert lite.compare(rows="shared")["method"] != INDEPENDENT
    assert p_value(lite, "a", "b", rows="shared") == approx(p_value(lite, "b", "a", rows="shared"))


@pytest.mark.parametrize("size", [400, 40_000])
def test_skewed_differences_must_also_pass_halls_correction(lite, size):
    rng = np.random.default_rng(6)
    errors = [rng.normal(size=size), 0.7 * rng.normal(size=size)]
    errors[1][:: size // 4] = 0.22 * size**0.5
    log_both(lite, {}, errors)
    change = errors[1] ** 2 - errors[0] ** 2
    t, spread = stats.ttest_1samp(change, 0).statistic, change.std(ddof=1)
    skew = np.mean((change - change.mean()) ** 3) / spread**3 / size**0.5
    corrected = t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / 6
    found = lite.compare()["metrics"]["mse"]
    assert abs(corrected) < 0.9 * abs(t)
    assert found["p_value"] == approx(2 * stats.t.sf(abs(corrected), size - 1))
    for side, inside in ((0.98, False), (1.02, True)):
        interval = lite.compare(confidence=1 - found["p_value"] / side)["metrics"]["mse"]["interval"]
        assert (interval[0] <= 0 <= interval[1]) == inside
        assert inside or abs(interval[1]) < 0.03 * abs(found["delta"])


def test_differing_scales_leave_mase_undefined(lite):
    for name, scale in (("a", 2), ("b", 4)):
        pairs = {"actual": [1, 2, 3, 4], "predicted": [2, 4, 3, 7], "s": [scale] * 4}
        lite.frame(name, pl.DataFrame(pairs), scale="s")
    found = lite.compare()
    assert found["metrics"]["mase"]["better"] is None
    assert "scales" in found["undefined"]["mase"]


def test_a_float32_copy_that_is_coarser_than_the_errors_is_refused(lite):
    rng = np.random.default_rng(7)
    actual = 1.7e9 + rng.uniform(0, 1e6, 200)
    for name, stored in (("a", actual), ("b", actual.astype(np.float32))):
        lite.frame(name, pl.DataFrame({"actual": stored, "predicted": stored + rng.normal(0, 20, 200)}))
    assert "float32" in lite.compare(expect=409)["detail"]
    assert "float32" in lite.compare("b", "a", expect=409)["detail"]


def test_rows_in_another_order_with_the_same_actuals_are_refused(lite):
    rows = {"actual": [5, 5, 7, 7], "predicted": [4, 6, 7, 9], "latency": [1, 2, 3, 4]}
    lite.table("a", rows | {"cutoff": [1, 2, 1, 2]})
    lite.table("b", rows | {"cutoff": [2, 1, 2, 1]})
    assert "'cutoff'" in lite.compare(expect=409)["detail"]
    lite.table("b", rows | {"cutoff": [1, 2, 1, 2], "latency": [4, 3, 2, 1]})
    assert lite.compare()["verdict"] == "tie"


def test_many_different_times_are_checked_too(lite):
    rng = np.random.default_rng(8)
    seconds = rng.permutation(70_000)
    errors = rng.normal(size=(2, 70))[:, seconds // 1000] + rng.normal(size=(2, 70_000))
    log_both(lite, {"at": np.datetime64("2026-01-01", "ms") + seconds * 1000}, errors)
    assert "'at'" in lite.compare()["method"]


def test_dates_that_are_written_as_numbers_are_dates(lite):
    day, errors = of_patients(np.random.default_rng(1))
    log_both(lite, {"order_date": 20260101 + day}, errors)
    assert "'order_date'" in lite.compare()["method"]
