"""Scores three models on a backtest of the M5 competition's size, beside utilsforecast and pandas.

python -m benchmarks.backtest [--series 30490] [--history 365] [--repeats 3]

Both sides start from the same frames in memory, and must end with the same numbers: each model's MASE and
RMSSE averaged over the series, or its RMSE on the totals by store and day. evalbook also sends and stores the
rows, and its boards test the models against the best. "ratio" counts all of that, and
"once logged" only the questions, which is what a further one costs.

Each repeat has new series and a new dataset, so no answer is cached. Times are the medians of the repeats.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from functools import partial

import numpy as np
import polars as pl
from utilsforecast import losses
from utilsforecast.evaluation import evaluate

from benchmarks.measure import milliseconds, table
from evalbook import Client
from tests.support.server import Server

HORIZON, SEASON, STORES = 28, 7, 10
MODELS = ["a", "b", "c"]


def tables(count, history, seed):
    rng = np.random.default_rng(seed)
    days = np.datetime64("2011-01-29") + seed + np.arange(history + HORIZON)
    stores = [f"CA_{seed}_{number * STORES // count}" for number in range(count)]
    ids = [f"FOODS_{number:05}_{store}" for number, store in enumerate(stores)]
    series = np.repeat(np.arange(count), len(days))
    rate = rng.uniform(0.5, 10, count)[series]
    whole = pl.DataFrame({"unique_id": ids, "store": stores})[series].with_columns(
        ds=np.tile(days, count), y=rng.poisson(rate).astype(float)
    )
    held_out = whole["ds"] > days[history - 1].item()
    rate = rate[held_out.to_numpy()]
    forecasts = {name: rate + rng.normal(0, 1 + place, len(rate)) for place, name in enumerate(MODELS)}
    cv = whole.filter(held_out).with_columns(cutoff=pl.lit(days[history - 1].item()), **forecasts)
    return cv, whole.filter(~held_out).drop("store")


def timed(job):
    found = []
    return milliseconds(lambda: found.append(job())), found[0]


def check(board, expected):
    found = {entry["run"]["name"]: entry["value"] for entry in board["boards"][0]["entries"]}
    np.testing.assert_allclose([found[name] for name in MODELS], expected, rtol=1e-9)


def scaled_errors(client, cv, train, dataset):
    """The milliseconds of utilsforecast, of logging, and of the boards."""
    scaled = [partial(loss, seasonality=SEASON) for loss in (losses.mase, losses.rmsse)]
    theirs, scores = timed(lambda: evaluate(cv, scaled, train_df=train, agg_fn="mean"))
    log = milliseconds(
        lambda: client.log_backtest(cv, train=train, season=SEASON, models=MODELS, dataset=dataset)
    )
    boards = 0
    for metric in ("mase", "rmsse"):
        taken, board = timed(
            partial(client.leaderboard, dataset=dataset, metric=metric, average_by="unique_id")
        )
        boards += taken
        row = list(scores["metric"]).index(metric)
        check(board, [list(scores[name])[row] for name in MODELS])
    return theirs, log, boards


def totals(client, cv, dataset):
    """The milliseconds of pandas, of logging, and of the board."""

    def by_hand():
        sums = cv.groupby(["store", "ds"], sort=False)[["y", *MODELS]].sum()
        return sums[MODELS].sub(sums["y"], axis=0).pow(2).mean() ** 0.5

    log = milliseconds(lambda: client.log_backtest(cv, models=MODELS, dataset=dataset))
    theirs, expected = timed(by_hand)
    ours, board = timed(lambda: client.leaderboard(dataset=dataset, metric="rmse", sum_by=["store", "ds"]))
    check(board, expected)
    return theirs, log, ours


def measure(client, count, history, repeat):
    # Each job has its own series and days too, or the server would hold their columns already.
    seeds = iter(range(3 * repeat, 3 * repeat + 3))
    for library, convert in (("Polars", pl.DataFrame.rechunk), ("pandas", pl.DataFrame.to_pandas)):
        cv, train = tables(count, history, seed := next(seeds))
        times = scaled_errors(client, convert(cv.drop("store")), convert(train), f"m5-{seed}")
        yield ("MASE and RMSSE", f"utilsforecast on {library}"), times
    cv, _ = tables(count, 1, seed := next(seeds))
    yield ("totals by store and day", "pandas"), totals(client, cv.to_pandas(), f"m5-{seed}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=30_490)
    parser.add_argument("--history", type=int, default=365)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, Server(f"{folder}/e.db", workers=1) as server:
        client = Client(server.url, strict=True)
        list(measure(client, 100, given.history, 0))  # A warm-up.
        for repeat in range(1, given.repeats + 1):
            for job, times in measure(client, given.series, given.history, repeat):
                found[job].append(times)
    rows = [["job", "peer", "the peer's time", "`log_backtest`", "questions", "ratio", "once logged"]]
    for job, repeats in found.items():
        theirs, log, boards = times = [statistics.median(each) for each in zip(*repeats, strict=True)]
        ratios = [f"{theirs / ours:.2f}×" for ours in (log + boards, boards)]
        rows.append([*job, *(f"{ms:,.0f} ms" for ms in times), *ratios])
    print(table(rows))


if __name__ == "__main__":
    main()
