"""The demo project: two worked examples, and made-up runs that show each feature."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np
import polars as pl

from evalbook.domain.run import Run
from evalbook.errors import Conflict
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.services.actuals import posting
from evalbook.services.caller import Caller
from evalbook.services.runs import aliases, log
from evalbook.services.runs.registration import Origin
from evalbook.store import request_keys
from evalbook.store.database import Database

PROJECT = "demo"

_IN_PRODUCTION = "deliveries in production"
_FIRST_DAY, _DAYS, _ORDERS_A_DAY = date(2026, 7, 6), 115, 60
_BROKEN_ON = date(2026, 7, 15)
_NEW_VERSION_FROM = date(2026, 8, 3)
_WET_FROM = date(2026, 8, 31)
_SHADOW_FROM = date(2026, 10, 5)

_Run = tuple[dict[str, Any], pl.DataFrame, ReadOptions]


def add_demo(database: Database) -> None:
    """Each run and post has an idempotency key, so a second start adds nothing, not even what was deleted."""
    caller = Caller(database, PROJECT)
    examples = [*_deliveries(), *_demand(), *_outputs(), *_worked()]
    with database.read() as connection:
        if request_keys.first_use(connection, PROJECT, f"demo {len(examples) - 1}"):
            return
    _add_production(caller)  # First, so that its daily runs do not bury the others in the list of runs.
    for index, example in enumerate(examples):
        with suppress(Conflict):
            run = _log(caller, f"demo {index}", example)
            if run.reference == "boosted-trees@4":
                aliases.set_alias(caller, "champion", run.id)


def _log(caller: Caller, key: str, run: _Run) -> Run:
    labels, frame, options = run
    return log.log_run(caller, labels, Sheet(frame), options, Origin(key=key))


def _worked() -> Iterator[_Run]:
    houses = {
        "size": [1500, 1200, 1800, 1400, 1600],
        "actual": [300, 250, 380, 290, 330],
        "predicted": [310, 240, 350, 300, 340],
    }
    yield {"name": "houses", "dataset": "houses", "unit": "$1000s"}, pl.DataFrame(houses), ReadOptions()
    points = pl.DataFrame({"x": [2, 3, 4], "actual": [4, 8, 9]})
    for name, slope, intercept in (("line-a", 2, 1), ("line-b", 1, 3)):
        line = {"slope": slope, "intercept": intercept}
        yield (
            {"name": name, "dataset": "three points", "params": line},
            points,
            ReadOptions(line={**line, "x": "x"}),
        )


def _orders(seed: int, size: int) -> tuple[pl.DataFrame, Any]:
    """Made-up deliveries, and the minutes that a perfect model would predict for them."""
    rng = np.random.default_rng(seed)
    distance = np.round(rng.gamma(3, 1.4, size) + 0.3, 1)
    hour = rng.integers(8, 23, size)
    weather = rng.choice(["clear", "cloudy", "rain", "snow"], size, p=[0.45, 0.3, 0.18, 0.07])
    city = rng.choice(["Hamburg", "Lisbon", "Lyon", "Oslo", "Turin"], size)
    slowdown = 1 + 0.15 * (weather == "rain") + 0.4 * (weather == "snow")
    expected = (9 + 3.1 * distance + 4 * np.isin(hour, [12, 18, 19])) * slowdown
    actual = np.round(expected * np.exp(rng.normal(0, 0.11, size)), 1)
    columns = {"id": np.arange(size), "distance_km": distance, "hour": hour, "weather": weather, "city": city}
    return pl.DataFrame({**columns, "actual": actual}), expected


def _deliveries() -> Iterator[_Run]:
    rng = np.random.default_rng(1)
    start = datetime(2026, 9, 7, 9, tzinfo=UTC)

    def run(name: str, week: int, test_set: int, noise: float, snow: float = 1, **params: Any) -> _Run:
        orders, expected = _orders(test_set, 3000 + 1000 * test_set)
        predicted = (
            expected
            * np.exp(rng.normal(0, noise, len(orders)))
            * np.where(orders["weather"] == "snow", snow, 1)
        )
        labels: dict[str, Any] = {
            "name": name,
            "dataset": f"deliveries-{test_set}",
            "unit": "min",
            "params": params,
        }
        labels |= {"evaluated_at": start + timedelta(weeks=week), "tags": {"task": "delivery time"}}
        return labels, orders.with_columns(predicted=np.round(predicted, 2)), ReadOptions()

    yield run("linear", 0, 0, 0.16, alpha=1.0)
    yield run("boosted-trees", 1, 0, 0.11, depth=3, trees=100, weather=True)
    yield run("boosted-trees", 3, 0, 0.085, depth=4, trees=200, weather=True)
    yield run("boosted-trees", 5, 1, 0.07, depth=4, trees=400, weather=True)
    yield run("linear", 5, 1, 0.16, alpha=1.0)
    yield run("boosted-trees", 7, 1, 0.05, depth=6, trees=400, weather=True)
    for seed in range(3):
        yield run("neural-net", 8 + seed, 1, 0.056, layers=3, seed=seed)
    yield run("random-forest", 9, 1, 0.057, depth=12, trees=300)
    yield run("boosted-trees", 11, 1, 0.04, snow=0.74, depth=8, trees=400, weather=False)


def _add_production(caller: Caller) -> None:
    """A job logs each day's predictions. Each Monday, another posts the actuals of the week before."""
    orders = _production_orders()
    for (day,), today in orders.partition_by("day", as_dict=True).items():
        for number, run in enumerate(_runs_of_day(day, today)):
            with suppress(Conflict):
                _log(caller, f"demo {day} {number}", run)
        if day.weekday() == 0 and day > _FIRST_DAY:
            week = orders.filter(pl.col("day").is_between(day - timedelta(7), day, closed="left"))
            sheet, origin = Sheet(week.select("id", "actual")), Origin(key=f"demo {day} actuals")
            with suppress(Conflict):
                posting.post_actuals(caller, posting.Intent(_IN_PRODUCTION), sheet, ReadOptions(), origin)


def _production_orders() -> pl.DataFrame:
    """From September on, rain slows the couriers more. `eta` never learns that, and its shadow has."""
    orders, expected = _orders(7, _DAYS * _ORDERS_A_DAY)
    rng = np.random.default_rng(4)
    day = np.datetime64(_FIRST_DAY) + np.arange(len(orders)) // _ORDERS_A_DAY
    slowdown = np.where((orders["weather"] == "rain").to_numpy() & (day >= np.datetime64(_WET_FROM)), 1.35, 1)
    return orders.with_columns(
        day=day,
        actual=np.round(orders["actual"] * slowdown, 1),
        predicted=np.round(expected * np.exp(rng.normal(0, 0.05, len(day))), 2),
        shadow=np.round(expected * slowdown * np.exp(rng.normal(0, 0.05, len(day))), 2),
        timed_out=rng.random(len(day)) < 0.03,
    )


def _runs_of_day(day: date, orders: pl.DataFrame) -> Iterator[_Run]:
    def run(name: str, version: str, rows: pl.DataFrame) -> _Run:
        labels = {
            "name": name,
            "dataset": _IN_PRODUCTION,
            "unit": "min",
            "params": {"model_version": version},
        }
        evaluated_at = datetime.combine(day, time(23), UTC)
        rows = rows.drop("actual", "shadow", "timed_out")
        return labels | {"evaluated_at": evaluated_at}, rows, ReadOptions(actuals="dataset")

    version = "1.0" if day < _NEW_VERSION_FROM else "1.1"
    if day == _BROKEN_ON:  # The job writes zeros, and is run again.
        yield run("eta", version, orders.with_columns(predicted=0.0))
    yield run("eta", version, orders)
    if day >= _SHADOW_FROM:
        yield run(
            "eta-retrained", "2.0", orders.filter(~pl.col("timed_out")).with_columns(predicted="shadow")
        )


def _demand() -> Iterator[_Run]:
    rng = np.random.default_rng(2)
    stores, days = 30, 56
    level = np.repeat(rng.uniform(40, 160, stores), days)
    day = np.tile(np.arange(days), stores)
    expected = level * (1 + 0.25 * np.sin(2 * np.pi * day / 7))
    frame = pl.DataFrame(
        {
            "store": np.repeat([f"store-{number:02}" for number in range(stores)], days),
            "day": [date(2026, 10, 5) + timedelta(days=offset) for offset in day.tolist()],
            "actual": np.round(expected * (1 + rng.normal(0, 0.1, len(day)))),
            "naive_error": np.round(level * 0.11, 2),
        }
    )
    roles = {"id": ["store", "day"], "group": "store", "time": "day", "scale": "naive_error"}
    quantiles = {"0.1": -1.28, "0.25": -0.67, "0.5": 0, "0.75": 0.67, "0.9": 1.28}
    for name, noise, spread in (("seasonal-naive", 0.1, 0.1), ("quantile-forecaster", 0.035, 0.1)):
        middle = expected * (1 + rng.normal(0, noise, len(day)))
        forecasts = {f"q{q}": np.round(middle * (1 + spread * z), 1) for q, z in quantiles.items()}
        options = ReadOptions(columns={**roles, "quantiles": {q: f"q{q}" for q in quantiles}})
        yield (
            {"name": name, "dataset": "store demand", "unit": "units"},
            frame.with_columns(**forecasts),
            options,
        )


def _outputs() -> Iterator[_Run]:
    rng = np.random.default_rng(3)
    actual = rng.normal([8, 17], [4, 5], (200, 2))
    frame = pl.DataFrame(
        {
            "id": np.repeat(np.arange(200), 2),
            "target": ["night low", "day high"] * 200,
            "actual": np.round(actual.ravel(), 1),
            "predicted": np.round((actual + rng.normal(0, [1.8, 1.1], (200, 2))).ravel(), 1),
        }
    )
    yield (
        {"name": "temperatures", "dataset": "weather", "unit": "°C"},
        frame,
        ReadOptions(columns={"output": "target"}),
    )
