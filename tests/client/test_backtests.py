"""Cross-validation tables, as forecasting libraries give them."""

import numpy as np
import pandas as pd
import pytest

import evalbook
from evalbook.client.integrations.backtests import scales
from evalbook.client.integrations.backtests.runs import model_runs
from tests.support.server import free_port

DAYS = pd.date_range("2026-01-01", periods=20)
KEYS = ["unique_id", "cutoff", "ds"]


@pytest.fixture
def train():
    table = pd.MultiIndex.from_product([["b", "a", "c"], DAYS], names=["unique_id", "ds"]).to_frame(
        index=False
    )
    # A huge series before a tiny one, which a running total would lose.
    return table.assign(y=np.random.default_rng(0).uniform(1, 2, 60) * np.repeat([1e9, 1e-6, 1], 20))


@pytest.fixture
def cv(train):
    windows = [train[train.ds.isin(DAYS[at + 1 : at + 4])].assign(cutoff=DAYS[at]) for at in (12, 14)]
    table = pd.concat(windows, ignore_index=True)
    return table.assign(A=table.y * 1.1, B=table.y * 0.7)


def frames(cv, train=None, **said):
    return {run.model: run.frame for run in model_runs(cv, train, said, {})}


def naive_errors(cv, train):
    return [
        train[(train.unique_id == row.unique_id) & (train.ds <= row.cutoff)].sort_values("ds").y.diff(2)
        for row in cv.itertuples()
    ]


def test_each_model_is_a_run_with_its_labels_and_scaled_error(client, cv, train):
    runs = evalbook.log_backtest(cv, train=train, season=2, dataset="d", params={"h": 3}, name="v2")
    assert [(run.name, run.dataset, run.params, run.n) for run in runs] == [
        (name, "d", {"h": 3}, 18) for name in ("v2-A", "v2-B")
    ]
    scale = [errors.abs().mean() for errors in naive_errors(cv, train)]
    assert runs[1].metrics["mase"] == pytest.approx(((cv.y - cv.B).abs() / scale).mean(), rel=1e-12)
    assert [runs[0]["columns"][role] for role in ("id", "group", "time")] == [KEYS, "unique_id", "ds"]
    assert [each["n"] for each in client.metrics("v2-A", by="horizon")["slices"]] == [6, 6, 6]


@pytest.mark.parametrize("block", [8, 1 << 16])
@pytest.mark.parametrize("form", ["sorted", "shuffled", "gaps", "index", "dict", "text", "zoned", "category"])
def test_scales_end_at_each_cutoff_and_horizons_count_from_it(cv, train, form, block, monkeypatch):
    monkeypatch.setattr(scales, "_BLOCK", block)
    if form == "shuffled":
        cv, train = cv.sample(frac=1, random_state=1), train.sample(frac=1, random_state=1)
    if form == "gaps":
        train.loc[[3, 25], "y"] = np.nan
    change = {
        "index": lambda table: table.set_index("unique_id"),
        "dict": lambda table: {name: table[name].to_numpy() for name in table},
        "text": lambda table: table.astype({name: str for name in KEYS if name in table}),
        "zoned": lambda table: table.assign(
            **{name: table[name].dt.tz_localize("Asia/Tokyo") for name in KEYS[1:] if name in table}
        ),
        "category": lambda table: table.astype({"unique_id": "category"}),
    }.get(form, lambda table: table)
    columns = frames(change(cv), change(train), season=2)["A"].columns
    errors = naive_errors(cv, train)
    np.testing.assert_allclose(columns["scale"].values, [each.abs().mean() for each in errors], 1e-12)
    np.testing.assert_allclose(columns["squared_scale"].values, [(each**2).mean() for each in errors], 1e-12)
    assert columns["horizon"].values.tolist() == (cv.ds - cv.cutoff).dt.days.tolist()
    assert columns["ds"].utc == (form == "zoned")


def test_without_cutoffs_a_series_is_known_until_its_first_forecast(cv, train):
    cv = cv[cv.cutoff == DAYS[12]]
    frame = frames(cv.drop(columns="cutoff"), train, season=2, cutoff="")["A"]
    np.testing.assert_allclose(
        frame.columns["scale"].values, [e.abs().mean() for e in naive_errors(cv, train)]
    )


@pytest.mark.parametrize(
    ("columns", "point", "levels"),
    [
        (["M", "M-lo-95", "M-lo-80", "M-hi-80", "M-hi-95"], "M", ["0.025", "0.1", "0.9", "0.975"]),
        (["M-lo-80.0", "M-median", "M-hi-80.0"], "M-median", ["0.1", "0.5", "0.9"]),
        (["M-lo-99.5", "M-median", "M"], "M", ["0.0025", "0.5"]),
        (["M-ql0.1", "M_ql0.5"], "M_ql0.5", ["0.1", "0.5"]),
    ],
)
def test_a_model_takes_only_its_own_quantiles(cv, columns, point, levels):
    table = cv.drop(columns="B").assign(**{"A-lo-50": 0.0}, **dict.fromkeys(columns, 1.0))
    found = frames(table)
    assert (list(found), found["M"].roles["predicted"]) == (["A", "M"], point)
    assert found["M"].roles["quantiles"] == dict(zip(levels, [c for c in columns if c != "M"], strict=True))
    assert set(found["A"].columns) == {*KEYS, "y", "horizon", "A", "A-lo-50"}


def test_prophet_has_one_series_and_an_interval_of_a_given_width(client, cv, train):
    cv, train = (table[table.unique_id == "c"].drop(columns="unique_id") for table in (cv, train))
    cv = cv.rename(columns={"A": "yhat", "B": "yhat_lower"}).assign(yhat_upper=9.0)
    (run,) = client.log_backtest(cv, train=train, season=1, name="prophet", interval_width=0.9)
    assert (run.name, run["columns"]["id"]) == ("prophet", ["cutoff", "ds"])
    assert run["columns"]["quantiles"] == {"0.05": "yhat_lower", "0.95": "yhat_upper"}
    assert run.metrics["mase"] > 0


def long_form(cv):
    rows = [cv.assign(quantile=level, A=cv.A * level, B=cv.B * level) for level in (0.9, 0.1, 0.5)]
    return pd.concat(rows, ignore_index=True)


@pytest.mark.parametrize("stacked", [False, True])
def test_rows_of_levels_and_of_models_become_columns(cv, stacked):
    table, said = long_form(cv), {}
    if stacked:
        table, said = table.melt([*KEYS, "y", "quantile"], var_name="model"), {"model_column": "model"}
    frame = frames(table, **said)["B"]
    assert len(frame) == len(cv)
    for level in (0.1, 0.5, 0.9):
        forecasts = frame.columns[frame.roles["quantiles"][str(level)]].values
        np.testing.assert_allclose(forecasts, frame.columns["y"].values * 0.7 * level)


def test_other_columns_are_features_or_are_named(cv, train, caplog):
    cv = cv.assign(region="north", price=2.5)
    assert list(frames(cv)) == ["A", "B", "price"]
    assert "Taken as models: A, B, price" in caplog.text
    for found in (frames(cv, features=["price"]), frames(cv, train.assign(price=2.5), season=1)):
        assert list(found) == ["A", "B"]
        assert {"region", "price"} < set(found["A"].columns)
    assert list(frames(cv, models="B")) == ["B"]
    names = {"unique_id": "store", "ds": "day", "cutoff": "origin", "y": "sold"}
    found = frames(cv.rename(columns=names), series="store", time="day", cutoff="origin", actual="sold")
    assert found["A"].roles["id"] == ["store", "origin", "day"]


def test_series_without_a_scale_void_mase_or_are_left_out_and_counted(client, cv, train):
    train = train[train.unique_id != "a"].assign(y=lambda table: table.y.where(table.unique_id != "b", 0.1))
    cv = cv.assign(y=cv.y.where(cv.unique_id != "b", 0.1))
    kept, _ = client.log_backtest(cv, train=train, season=2)
    assert (kept.metrics["mase"], kept["undefined"]["mase"]) == (None, "a scale is 0 or missing")
    left, _ = client.log_backtest(cv, train=train, season=2, unscaled="drop")
    assert (left.n, left.dropped) == (6, 12)
    assert left.metrics["mase"] > 0


@pytest.mark.parametrize(
    ("change", "said", "message"),
    [
        (lambda cv: cv.assign(B=cv.B.where(cv.index != 4)), {}, "`B` is missing or not finite at index 4"),
        (lambda cv: cv.assign(B=np.nan), {"missing": "drop"}, "Each row of 'B' lacks"),
        (lambda cv: cv.assign(week=1), {}, "not clear whether.*week"),
        (lambda cv: cv.assign(**{"A-lo-80": 0.0}), {}, "not clear whether.*B"),
        (lambda cv: cv.assign(**{"C-lo-80": 0.0}), {"models": ["A", "C"]}, "no point forecast"),
        (lambda cv: cv.assign(**{"A-lo-80": 0.0, "A-ql0.1": 0.0}), {}, "both the 0.1 quantile"),
        (lambda cv: cv.rename(columns={"B": "B" * 300}), {}, "`name`"),
        (lambda cv: cv.rename(columns={"unique_id": "store"}), {}, "two rows.*`series`"),
        (lambda cv: cv.drop(columns="cutoff"), {}, "no column 'cutoff'"),
        (lambda cv: cv.assign(cutoff=cv.ds), {}, "not after its cutoff"),
        (lambda cv: cv.assign(cutoff=3), {}, "dates and the other numbers"),
        (lambda cv: cv.assign(ds=cv.ds.dt.tz_localize("UTC")), {}, "time zone"),
        (lambda cv: cv.assign(ds=cv.ds.where(cv.index != 2)), {}, "`ds` is missing at index 2"),
        (lambda cv: cv.assign(ds="soon"), {}, "time order"),
        (lambda cv: cv.assign(horizon=0.5), {}, "does not count steps"),
        (lambda cv: cv.head(0), {}, "empty"),
        (lambda cv: long_form(cv).iloc[1:], {}, "lacks a level"),
        (lambda cv: long_form(cv).assign(y=np.arange(54.0)), {}, "`y` differs"),
        (lambda cv: cv.assign(quantile=50), {}, "between 0 and 1"),
        (lambda cv: cv, {"models": ["C"]}, "no model 'C'"),
        (lambda cv: cv, {"season": 4}, "together"),
        (lambda cv: cv, {"unscaled": "drop"}, "needs scales"),
        (lambda cv: cv, {"seasonality": 4}, "Unknown argument"),
    ],
)
def test_a_mistake_logs_no_model(client, cv, change, said, message):
    with pytest.raises((TypeError, ValueError), match=message):
        client.log_backtest(change(cv), **said)
    assert not client.runs()


def test_mistakes_in_the_series(cv, train):
    for wrong, season, message in [
        (pd.concat([train, train.tail(1)]), 1, "repeats the time"),
        (train.assign(unique_id=train.unique_id + "x"), 1, "none of the backtest's series"),
        (train, 0, "from 1 up"),
    ]:
        with pytest.raises(ValueError, match=message):
            frames(cv, wrong, season=season)


def test_several_columns_name_a_series(cv, train):
    expected = frames(cv, train, season=2)["A"].columns["scale"].values
    store, item = {"a": "x/y", "b": "x", "c": "x"}, {"a": "z", "b": "y/z", "c": "z"}
    cv, train = (
        table.assign(store=table.unique_id.map(store), item=table.pop("unique_id").map(item))
        for table in (cv, train)
    )
    frame = frames(cv, train, season=2, series=["store", "item"])["A"]
    assert frame.roles["id"] == ["store", "item", "cutoff", "ds"]
    assert len(set(frame.columns[frame.roles["group"]].values)) == 3
    np.testing.assert_array_equal(frame.columns["scale"].values, expected)


def test_folds_are_windows(cv, train):
    expected = frames(cv, train, season=2)["A"].columns
    folded = cv.assign(fold=cv.cutoff.dt.day).drop(columns="cutoff")
    for table, said in (folded, {}), (folded.rename(columns={"fold": "k"}), {"fold": "k"}):
        columns = frames(table, train, season=2, **said)["A"].columns
        assert set(columns["fold"].values) == {13, 15}
        for name in "scale", "horizon":
            np.testing.assert_array_equal(columns[name].values, expected[name].values)


def test_stated_horizons_may_lie_before_the_cutoff_and_leak_nothing(cv, train):
    late = cv.assign(cutoff=cv.cutoff + pd.Timedelta(days=2), horizon=(cv.ds - cv.cutoff).dt.days - 2)
    columns, expected = (frames(table, train, season=2)["A"].columns for table in (late, cv))
    assert set(columns["horizon"].values) == {-1, 0, 1}
    np.testing.assert_array_equal(columns["scale"].values, expected["scale"].values)


@pytest.mark.parametrize("left_out", [["y"], ["y", "cutoff"]])
def test_one_post_fills_every_live_forecast(client, cv, train, left_out):
    for day, table in cv.groupby("cutoff"):
        said = {"dataset": "d", "actuals": "dataset", "evaluated_at": day, "season": 2}
        runs = client.log_backtest(table.drop(columns=left_out), train=train[train.ds <= day], **said)
        assert [run.pending for run in runs] == [9, 9]
    client.actuals("d", id=train[["unique_id", "ds"]], actual=train.y, on=["unique_id", "ds"])
    scale = [errors.abs().mean() for errors in naive_errors(cv, train)]
    found = client.metrics("B@all", metrics=["mase"], by="horizon")
    assert found["metrics"]["mase"] == pytest.approx(((cv.y - cv.B).abs() / scale).mean())
    assert [each["n"] for each in found["slices"]] == [6, 6, 6]


@pytest.mark.parametrize(
    "times",
    [
        *(
            pd.date_range("2020-01-01", periods=90, freq=each)
            for each in ("60min", "D", "B", "W", "MS", "QS")
        ),
        pd.date_range("2020-01-01", periods=90, freq=pd.offsets.MonthEnd()),
        pd.date_range("2020-03-01", periods=90, tz="Europe/Berlin"),
        np.arange(90),
    ],
)
def test_steps_follow_the_calendar(times):
    full = pd.DataFrame({"ds": times, "y": np.random.default_rng(0).normal(size=90)})
    train = full.drop([1, 20, 21, 47, 60])
    cv = full[84:87].assign(cutoff=times[79], A=0.0)
    columns = frames(cv, train, season=7)["A"].columns
    assert columns["horizon"].values.tolist() == [5, 6, 7]
    assert columns["scale"].values == pytest.approx(train.y.reindex(range(80)).diff(7).abs().mean())


def test_train_must_agree_with_the_actuals(cv, train):
    assert list(frames(cv.astype({"y": "float32"}), train, season=2)) == ["A", "B"]
    with pytest.raises(ValueError, match="same unit"):
        frames(cv, train.assign(y=np.log(train.y)), season=2)


def test_a_backtest_is_spooled_while_the_server_is_down(cv):
    runs = evalbook.log_backtest(cv, url=f"http://127.0.0.1:{free_port()}")
    assert [run.status for run in runs] == ["spooled", "spooled"]
    assert "B (spooled)" in repr(runs)


@pytest.mark.parametrize(
    "times",
    [
        [2026_11, 2026_12, 2027_01, 2027_02],
        pd.to_datetime([f"2026-01-0{day} {hour}:00" for day in (5, 6, 7, 8) for hour in (10, 11, 12)]),
        pd.to_datetime(["2026-01-01", "2026-01-02", "2026-01-09", "2026-01-13", "2026-01-22"]),
    ],
)
def test_each_row_is_a_step_if_times_are_not_regular(times):
    cv = pd.DataFrame({"ds": times[1:], "cutoff": times[0], "y": 1.0, "A": 1.0})
    assert frames(cv)["A"].columns["horizon"].values.tolist() == list(range(1, len(times)))


def test_weekly_series_on_different_weekdays_count_weeks():
    rows = [(day, DAYS[day], DAYS[day + 7 * week], 1.0, 1.0) for day in range(4) for week in (1, 2)]
    cv = pd.DataFrame(rows, columns=[*KEYS, "y", "A"])
    assert frames(cv)["A"].columns["horizon"].values.tolist() == [1, 2] * 4


@pytest.mark.parametrize("unit", ["60min", "D", "B", "MS"])
@pytest.mark.parametrize(
    ("cutoffs", "ahead", "trained"),
    [([30], [5], True), ([20, 27], [7, 14], True), ([20, 21, 22], [3], False), ([20], [1, 3], False)],
)
def test_train_or_cutoffs_show_the_step_between_distant_forecasts(unit, cutoffs, ahead, trained):
    times = pd.date_range("2026-01-05", periods=50, freq=unit)
    rows = [("a", times[at], times[at + step], 1.0, 1.0) for at in cutoffs for step in ahead]
    train = pd.DataFrame({"unique_id": "a", "ds": times[:31], "y": 1.0})
    said = {"train": train, "season": 1} if trained else {}
    columns = frames(pd.DataFrame(rows, columns=[*KEYS, "y", "A"]), **said)["A"].columns
    assert columns["horizon"].values.tolist() == ahead * len(cutoffs)


def test_each_series_has_its_own_step():
    times = {unit: pd.date_range("2026-01-04", periods=20, freq=unit) for unit in ("D", "W")}
    train = pd.concat(pd.DataFrame({"unique_id": key, "ds": own, "y": 1.0}) for key, own in times.items())
    cv = pd.DataFrame([(key, own[9], own[12], 1.0, 1.0) for key, own in times.items()])
    cv.columns = [*KEYS, "y", "A"]
    assert frames(cv, train, season=1)["A"].columns["horizon"].values.tolist() == [3, 3]


def test_weekly_forecasts_made_the_day_before_count_weeks():
    fridays = pd.date_range("2026-01-02", periods=6, freq="7D")
    rows = [("a", day, day + pd.Timedelta(days=ahead), 1.0, 1.0) for day in fridays for ahead in (1, 8)]
    cv = pd.DataFrame(rows, columns=[*KEYS, "y", "A"])
    assert frames(cv)["A"].columns["horizon"].values.tolist() == [1, 2] * 6


def test_gaps_are_found_wherever_they_lie():
    # The first gap is also the mean gap up to the middle, the last but one and the last row.
    times = np.cumsum([0, 2, 1, 1, 1, 5, 1, 1, 4, 2])
    train = pd.DataFrame({"ds": times, "y": times**2.0})
    cv = pd.DataFrame({"ds": [19], "cutoff": 18, "y": 1.0, "A": 1.0})
    expected = train.set_index("ds").y.reindex(range(19)).diff().abs().mean()
    assert frames(cv, train, season=1)["A"].columns["scale"].values == pytest.approx(expected)


def test_a_sparse_series_takes_the_calendar_of_the_others(cv, train):
    train = train[(train.unique_id != "c") | train.ds.isin(DAYS[[0, 2, 5, 7, 8, 12]])]
    cv = cv[cv.unique_id == "c"]
    expected = train[train.unique_id == "c"].set_index("ds").y.asfreq("D").diff(2).abs().mean()
    assert frames(cv, train, season=2)["A"].columns["scale"].values == pytest.approx(expected)
