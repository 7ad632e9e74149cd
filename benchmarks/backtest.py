"""Logs and ranks a backtest of the M5 competition's size, beside utilsforecast's `evaluate` on Polars.

python -m benchmarks.backtest [--series 30490] [--history 365] [--repeats 3]
"""

import argparse
import tempfile
from functools import partial

import numpy as np
import polars as pl
from utilsforecast import losses
from utilsforecast.evaluation import evaluate

from benchmarks.measure import milliseconds, table
from evalbook import Client
from tests.support.server import Server

HORIZON, SEASON = 28, 7
MODELS = ["a", "b", "c"]


def tables(count, history, seed):
    rng = np.random.default_rng(seed)
    days = np.datetime64("2011-01-29") + np.arange(history + HORIZON)
    ids = pl.Series([f"FOODS_{seed}_{number:05}_CA_1" for number in range(count)])
    rate = np.repeat(rng.uniform(0.5, 10, count), len(days))
    whole = pl.DataFrame(
        {
            "unique_id": ids.gather(np.repeat(np.arange(count), len(days))),
            "ds": np.tile(days, count),
            "y": rng.poisson(rate).astype(float),
        }
    )
    held_out = whole["ds"] > days[history - 1].item()
    rate = rate[held_out.to_numpy()]
    forecasts = {name: rate + rng.normal(0, 1 + place, len(rate)) for place, name in enumerate(MODELS)}
    cv = whole.filter(held_out).with_columns(cutoff=pl.lit(days[history - 1].item()), **forecasts)
    return cv, whole.filter(~held_out)


def measure(client, cv, train, dataset):
    found = {}

    def theirs():
        scaled = [partial(loss, seasonality=SEASON) for loss in (losses.mase, losses.rmsse)]
        found["theirs"] = evaluate(cv, [losses.mae, losses.rmse, *scaled], train_df=train, agg_fn="mean")

    def log():
        client.log_backtest(cv, train=train, season=SEASON, models=MODELS, dataset=dataset)

    def rank():
        found["ours"] = client.leaderboard(dataset=dataset, metric="mase")

    times = [milliseconds(job) for job in (theirs, log, rank)]
    expected = found["theirs"].filter(metric="mase")
    for name in MODELS:
        np.testing.assert_allclose(client.run(name).metrics["mase"], expected[name].item(), rtol=1e-9)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=30_490)
    parser.add_argument("--history", type=int, default=365)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    rows = [["utilsforecast", "log_backtest", "leaderboard", "times as fast"]]
    with tempfile.TemporaryDirectory() as folder, Server(f"{folder}/e.db", workers=1) as server:
        client = Client(server.url, strict=True)
        measure(client, *tables(100, given.history, 0), "warm-up")
        # Each repeat has its own series, or the server would hold their columns already.
        for seed in range(1, given.repeats + 1):
            theirs, log, rank = measure(client, *tables(given.series, given.history, seed), f"m5-{seed}")
            rows.append([*(f"{ms:,.0f} ms" for ms in (theirs, log, rank)), f"{theirs / (log + rank):.1f}"])
    print(table(rows))


if __name__ == "__main__":
    main()
