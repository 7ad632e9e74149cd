"""Counts false drifts on real streams, and the planted faults that are found in their first full period.

    python -m benchmarks.input_drift FOLDER [--seed 1] [--every day]

Each Parquet file in the folder is one model's rows, with `time`, `actual`, `predicted` and features.
"""

import argparse
from collections import Counter
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import polars as pl

from evalbook.pair_queries.profiles import profile
from evalbook.services.history import column_drift

FAULTS = {
    "times 1000": lambda values, rng: values * 1000.0,
    "over 60": lambda values, rng: values / 60,
    "times 1.61": lambda values, rng: values * 1.609,
    "half missing": lambda values, rng: values.set(pl.Series(rng.random(len(values)) < 0.5), None),
    "frozen": lambda values, rng: values.new_from_index(0, len(values)),
}


def full_periods(path, every):
    rows = pl.read_parquet(path).with_columns(pl.col("time").dt.date().dt.truncate(f"1{every[0]}"))
    periods = rows.sort("time").partition_by("time")[1:-1]
    usual = np.median([*map(len, periods)])
    return [period for period in periods if len(period) >= usual / 2]


def look(column, points):
    points = points[-400:]  # As many as the service reads.
    return None if column_drift.moves_on(column, points) else column_drift.find(column, points)


def measure_endings(points, values, rng, counts):
    """Faults of eight periods, and the four periods after their repair."""
    pool = pl.concat(values).to_numpy()
    noise = lambda own, rng: 2 * pl.Series(rng.choice(pool, len(own))) - own  # noqa: E731
    for plant in (FAULTS["times 1000"], FAULTS["times 1.61"], noise):
        for start in rng.integers(8, len(points) - 11, 5).tolist():
            own = points[: start + 12]
            for index in range(start, start + 8):
                own[index] = profile(own[index].period, [plant(values[index], rng)], len(values[index]))
            found = [bool(look("predicted", own[: start + end + 1])) for end in range(12)]
            if any(found[:8]):
                counts["lasting"] += 1
                counts["ended early"] += not all(found[found.index(True) : 8])
                counts["fired again"] += (False, True) in pairwise(found[found.index(True) :])
                counts["ended at once"] += not found[8]
                counts["ended in four"] += not found[11]


def measure(path, every, rng, counts):
    periods = full_periods(path, every)
    days = [period["time"][0] for period in periods]
    counts["years"] += (days[-1] - days[0]).days / 365
    for column in periods[0].drop("time", "actual").columns:
        values = [period[column] for period in periods]
        points = [profile(day, [own], len(own)) for day, own in zip(days, values, strict=True)]
        found = [look(column, points[: end + 1]) for end in range(len(points))]
        counts["false drifts"] += len({each.since for each in found if each})
        counts["looks"] += len(found)
        counts["drifted looks"] += sum(map(bool, found))
        if column_drift.moves_on(column, points):  # As the weekday does, by day.
            continue
        if column == "predicted":
            measure_endings(points, values, rng, counts)
        for fault, plant in FAULTS.items():
            if not values[0].dtype.is_numeric() and fault not in ("half missing", "frozen"):
                continue
            for start in rng.integers(8, len(points), 10).tolist():
                broken = profile(days[start], [plant(values[start], rng)], len(values[start]))
                if not found[start - 1] and broken != points[start]:
                    kind = "predicted" if column == "predicted" else "features"
                    counts[fault, kind, "planted"] += 1
                    counts[fault, kind, "found"] += bool(look(column, [*points[:start], broken]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every", choices=["week", "day"], default="week")
    given = parser.parse_args()
    rng, counts = np.random.default_rng(given.seed), Counter()
    for path in sorted(given.folder.glob("*.parquet")):
        measure(path, given.every, rng, counts)
    print(f"{counts['false drifts']} false drifts in {counts['years']:.1f} model-years")
    print(f"drifted in {counts['drifted looks']} of {counts['looks']} looks at a column")
    for name in ("ended early", "fired again", "ended at once", "ended in four"):
        print(f"{name}: {counts[name]} of {counts['lasting']} faults of eight periods")
    for fault, kind in product(FAULTS, ("predicted", "features")):
        print(f"{fault}, {kind}: {counts[fault, kind, 'found']} of {counts[fault, kind, 'planted']}")


if __name__ == "__main__":
    main()
