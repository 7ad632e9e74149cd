"""How often does evalbook name a winner that is not one? Also power, and the coverage of intervals.

    python -m benchmarks.simulation [TRIALS] [WORDS IN THE NAMES OF DESIGNS]

Each trial makes up two or more models' errors, and asks the service's own comparison code.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from zlib import crc32

import numpy as np
import polars as pl

from evalbook.domain.questions import CompareQuestion, Page, SegmentSearch, Slicing
from evalbook.metrics import formulas, registry
from evalbook.pair_queries.columns import FrameColumns
from evalbook.pair_queries.pooling import RunsOnTestSet
from evalbook.protocol.roles import Roles
from evalbook.services.compare import segments
from evalbook.services.compare.paired_test import PairedRuns, PairedSets
from evalbook.services.rankings.leaderboard import corrected

METRICS = ("rmse", "mae")


@dataclass(frozen=True)
class Design:
    name: str
    columns: Callable  # From a generator to the test set's columns.
    errors: Callable  # From a generator and those columns to one model's errors.
    kind: str = "pair"
    worse: float = 1.3  # The factor on b's errors when power is measured.
    hidden: tuple[str, ...] = ()  # Those of the columns `group`, `time` and `id` that are not logged.
    formulas: tuple[str, ...] = ()  # Two that take the places of RMSE and MAE.
    seeds: int = 1
    luck: float = 0  # By how much the size of a model's errors varies from one training to the next.
    folds: tuple[int, int] = (1, 1)  # How many, and how many times they are drawn.


def rows(size):
    return lambda rng: {"row": np.arange(size)}


def normal(rng, columns):
    return rng.normal(size=len(columns["row"]))


def heavy(rng, columns):
    return rng.standard_t(3, len(columns["row"]))


def weighted(size):
    return lambda rng: {"row": np.arange(size), "weight": rng.lognormal(0, 1.5, size)}


def groups(sizes):
    def make(rng):
        group = np.repeat(np.arange(40), sizes(rng))
        return {"row": np.arange(len(group)), "group": group}

    return make


def by_group(rng, columns):
    return rng.normal(size=columns["group"].max() + 1)[columns["group"]] + normal(rng, columns)


def panel(series, periods):
    def make(rng):
        row = np.arange(series * periods)
        return {"row": row, "time": row % periods, **({"group": row // periods} if series > 1 else {})}

    return make


def autoregressive(rng, shape, rho):
    values = rng.normal(size=shape)
    for step in range(1, shape[-1]):
        values[..., step] = rho * values[..., step - 1] + math.sqrt(1 - rho**2) * values[..., step]
    return values


def persistent(rng, columns):
    periods = columns["time"].max() + 1
    return autoregressive(rng, (len(columns["row"]) // periods, periods), 0.8).ravel()


def shocked(rho):
    return lambda rng, columns: (
        by_group(rng, columns) + autoregressive(rng, (columns["time"].max() + 1,), rho)[columns["time"]]
    )


def shown(make, **columns):
    """Adds columns that no role declares, each made from the others."""

    def with_columns(rng):
        made = make(rng)
        return made | {name: column(made) for name, column in columns.items()}

    return with_columns


def as_dates(columns):
    return np.datetime64("2026-01-01") + columns["time"].astype("timedelta64[D]")


def as_text(columns):
    return np.char.add("no. ", columns["group"].astype(str))


def shuffled_groups(rng, count=40):
    return {"row": np.arange(1000), "group": rng.permutation(np.arange(1000) * count // 1000)}


def visits(rng):
    """Each of 40 patients comes on 25 of 200 days."""
    return shuffled_groups(rng) | {"time": np.arange(1000) // 5}


def by_date(rng, columns):
    return rng.normal(size=columns["time"].max() + 1)[columns["time"]] + normal(rng, columns)


def sales(rng):
    row = rng.permutation(1200)
    return {"row": row, "group": row % 40, "shop": row // 40}


def by_group_and_shop(rng, columns):
    return by_group(rng, columns) + rng.normal(size=30)[columns["shop"]]


def categories(rng):
    sizes = {"weather": 4, "month": 12, "city": 20, "state": 50}
    text = {name: np.char.add(name, rng.integers(0, size, 1000).astype(str)) for name, size in sizes.items()}
    numbers = {"hour": rng.integers(0, 24, 1000), "age": rng.integers(18, 80, 1000)}
    return {"row": np.arange(1000), **text, **numbers}


def by_weather_and_age(rng, columns):
    return normal(rng, columns) * np.where(columns["weather"] == "weather0", 2, 1) * columns["age"] / 50


def faintly_by_group(rng, columns):
    return 0.5 * rng.normal(size=40)[columns["group"]] + normal(rng, columns)


def briefly_persistent(rng, columns):
    return autoregressive(rng, (len(columns["row"]),), 0.4)


def rarely_large(rng, columns):
    """2% of the errors are 7 times the rest. The RMSE is that of `normal`."""
    return normal(rng, columns) * np.where(rng.random(len(columns["row"])) < 0.02, 7, 1) / 1.4


def features(rng):
    numbers = {f"x{index}": rng.normal(size=2000) for index in range(3)}
    return {
        "row": np.arange(2000),
        "slice": rng.integers(0, 20, 2000),
        "kind": rng.choice(list("abcde"), 2000),
        **numbers,
    }


COST = "mean(if(error < 0, -3 * error, error))"
HUBER = "mean(if(abs_error <= 1, error^2 / 2, abs_error - 0.5))"
RATIOS = ("mean(abs(error)) / mean(abs(predicted))", "median(abs_error) / mean(abs(actual))")
PATIENTS = shown(shuffled_groups, patient_id=lambda made: made["group"])
FARMS = shown(shuffled_groups, farm=as_text)
VISITS = shown(visits, patient_id=lambda made: made["group"])
BOTH = ("group", "time")
DESIGNS = [
    Design("independent, n = 10", rows(10), normal, worse=3),
    Design("independent, n = 30", rows(30), normal, worse=2),
    Design("independent, n = 1,000", rows(1000), normal, worse=1.1),
    Design("heavy tails, t(3), n = 30", rows(30), heavy, worse=2),
    Design("heavy tails, t(3), n = 1,000", rows(1000), heavy),
    Design("uneven weights, n = 30", weighted(30), normal, worse=3),
    Design("uneven weights, n = 1,000", weighted(1000), normal, worse=1.5),
    Design("40 groups of 25", groups(lambda rng: 25), by_group),
    Design(
        "40 groups of lognormal size",
        groups(lambda rng: 1 + rng.lognormal(2.5, 1.2, 40).astype(int)),
        by_group,
        worse=2,
    ),
    Design("AR(1), ρ = 0.8, n = 400", panel(1, 400), persistent),
    Design("AR(1), ρ = 0.8, n = 100", panel(1, 100), persistent, worse=2),
    Design("200 series of 6, AR(1)", panel(200, 6), persistent),
    Design("4 series of 300, AR(1)", panel(4, 300), persistent),
    Design("30 series of 60, common AR(1) shock", panel(30, 60), shocked(0.5), worse=1.5),
    Design("100 series of 8, common shock", panel(100, 8), shocked(0), worse=2),
    Design("20 slices of 100", features, normal, "slices", 2),
    Design("segment search, 5 features", features, normal, "segments", 2),
    Design("10 equal models on a board", rows(300), normal, "board"),
    Design("a date column, AR(1), n = 365", shown(panel(1, 365), date=as_dates), persistent, hidden=BOTH),
    Design("no column, AR(1), ρ = 0.8, n = 365", panel(1, 365), persistent, hidden=BOTH),
    Design("no column, AR(1), ρ = 0.4, n = 365", panel(1, 365), briefly_persistent, hidden=BOTH),
    Design("no column, 40 adjacent groups of 25", groups(lambda rng: 25), by_group, hidden=BOTH),
    Design("`patient_id`, 40 shuffled groups", PATIENTS, by_group, hidden=BOTH),
    Design("`patient_id`, faint group effects", PATIENTS, faintly_by_group, hidden=BOTH),
    Design("`patient_id`, no group effects", PATIENTS, normal, worse=1.1, hidden=BOTH),
    Design(
        "`series` and a date column, common shock",
        shown(panel(30, 60), date=as_dates, series=lambda made: made["group"]),
        shocked(0.5),
        worse=1.5,
        hidden=BOTH,
    ),
    Design("`farm`, 40 shuffled groups", FARMS, by_group, hidden=BOTH),
    Design("`farm`, faint group effects", FARMS, faintly_by_group, hidden=BOTH),
    Design(
        "`farm`, 15 shuffled groups",
        shown(partial(shuffled_groups, count=15), farm=as_text),
        by_group,
        worse=1.5,
        hidden=BOTH,
    ),
    Design(
        "`farm` as a number", shown(shuffled_groups, farm=lambda made: made["group"]), by_group, hidden=BOTH
    ),
    Design(
        "`farm` and `shop`, crossed", shown(sales, farm=as_text), by_group_and_shop, worse=1.5, hidden=BOTH
    ),
    Design("`time` declared, errors by `patient_id`", VISITS, by_group, hidden=("group",)),
    Design(
        "`group` declared, errors by date",
        shown(panel(30, 60), date=as_dates),
        by_date,
        worse=1.5,
        hidden=("time",),
    ),
    Design(
        "`group` declared, common AR(1) shock by date",
        shown(panel(30, 60), date=as_dates),
        shocked(0.5),
        worse=1.5,
        hidden=("time",),
    ),
    Design("`group` declared, errors also by `shop`", sales, by_group_and_shop, worse=1.5),
    Design("six ordinary columns, independent rows", categories, normal, worse=1.1, hidden=BOTH),
    Design(
        "six ordinary columns, errors grow with two", categories, by_weather_and_age, worse=1.15, hidden=BOTH
    ),
    Design("formulas: asymmetric cost / Huber", rows(300), normal, "formula", formulas=(COST, HUBER)),
    Design("formulas: two ratios, 40 groups", groups(lambda rng: 25), by_group, "formula", formulas=RATIOS),
    Design("b has rare large errors, n = 1,000", rows(1000), normal, "skewed"),
    *(
        Design(
            f"{seeds} seeds a side, {luck:.0%} apart",
            rows(1000),
            normal,
            "sets",
            1.15,
            seeds=seeds,
            luck=luck,
        )
        for seeds in (3, 5, 10)
        for luck in (0, 0.02, 0.05)
    ),
    *(
        Design(
            f"5 folds{again}, {luck:.0%} apart", rows(1000), normal, "sets", 1.2, luck=luck, folds=(5, times)
        )
        for times, again in ((1, ""), (3, " drawn 3 times"))
        for luck in (0, 0.05)
    ),
    Design("5 folds drawn 3 times, without ids", rows(1000), normal, "sets", 1.2, ("id",), folds=(5, 3)),
    Design("5 folds of 3 seeds, 5% apart", rows(1000), normal, "sets", 1.2, seeds=3, luck=0.05, folds=(5, 1)),
    *(
        Design(
            f"{folds} test sets, {luck:.0%} apart",
            rows(1200),
            normal,
            "sets",
            1.5,
            luck=luck,
            folds=(folds, 1),
        )
        for folds in (2, 3, 4)
        for luck in (0, 0.1)
    ),
    Design(
        "2 test sets of 3 seeds, 10% apart", rows(1200), normal, "sets", 1.5, seeds=3, luck=0.1, folds=(2, 1)
    ),
]


def as_run(columns, actual, errors):
    frame = pl.DataFrame({**columns, "actual": actual, "predicted": actual + errors}).drop("row")
    roles = {role: role for role in ("actual", "predicted", "weight", "group", "time") if role in frame}
    return FrameColumns("model", Roles(**roles, id=["id"] if "id" in frame else []), frame)


def paired_sets(design, rng, actual, worse, question):
    """A run's errors are those of its setting, with some of its own, times its luck in training."""

    def run(of_setting, size, rows):
        columns = {"row": rows} if "id" in design.hidden else {"row": rows, "id": rows}
        own = 0.95 * of_setting[rows] + 0.3 * rng.normal(size=len(rows))
        return as_run(columns, actual[rows], own * size * rng.lognormal(0, design.luck))

    settings = [(rng.normal(size=len(actual)), size) for size in (1, worse)]
    folds, times = design.folds
    test_sets = [
        np.sort(rows) for _ in range(times) for rows in np.split(rng.permutation(len(actual)), folds)
    ]
    return PairedSets(
        [
            RunsOnTestSet(*([run(*each, rows) for _ in range(design.seeds)] for each in settings))
            for rows in test_sets
        ],
        question,
    )


def trial(design, rng, metric, worse, catalogue):
    """Whether a winner was named, and the interval of the difference."""
    columns = design.columns(rng)
    actual = rng.normal(0, 3, len(columns["row"]))
    errors = [design.errors(rng, columns) for _ in range(10 if design.kind == "board" else 2)]
    if design.kind == "skewed":
        # Its mean absolute error is 0.8 of the other's, so for MAE it is scaled to be equal too.
        errors[1] = rarely_large(rng, columns) / (0.8 if metric == "mae" else 1)
    columns = {name: values for name, values in columns.items() if name not in design.hidden}
    errors[1] = errors[1] * (np.where(columns["slice"] == 0, worse, 1) if "slice" in columns else worse)
    question = CompareQuestion(metric=metric, metrics=[metric])
    if design.kind == "board":
        power = 2 if metric == "rmse" else 1
        best, *rivals = (
            as_run(columns, actual, each) for each in sorted(errors, key=lambda e: np.sum(np.abs(e) ** power))
        )
        p_values = (PairedRuns(best, rival, question).quick_test().p_value for rival in rivals)
        return any(corrected(p_value, len(errors)) < 0.05 for p_value in p_values), None
    if design.kind == "sets":
        return paired_sets(design, rng, actual, worse, question).quick_test().p_value < 0.05, None
    paired = PairedRuns(*(as_run(columns, actual, each) for each in errors), question, catalogue)
    if design.kind == "segments":
        return bool(segments.find(paired, SegmentSearch(limit=1)).segments), None
    if design.kind == "slices":
        found = paired.by_slice(Slicing(["slice"], Page(1000))).slices
        return any(each.verdict != "inconclusive" for each in found), None
    result = paired.test()
    return result.verdict != "inconclusive", result.metrics[metric].interval


def run_trials(design, trials, metric, worse):
    rng = np.random.default_rng(crc32(f"{design.name} {metric} {worse}".encode()))
    own = [formulas.define("own", design.formulas[METRICS.index(metric)])] if design.formulas else []
    catalogue = registry.BUILT_IN.including(own)
    return [trial(design, rng, "own" if own else metric, worse, catalogue) for _ in range(trials)]


def false_winners(design, trials, metric="rmse"):
    return np.mean([named for named, _ in run_trials(design, trials, metric, 1)])


def true_value(design, metric):
    if design.errors is heavy:  # Too heavy for an average to settle.
        return math.sqrt(3) if metric == "rmse" else 2 * math.sqrt(3) / math.pi
    rng = np.random.default_rng(0)
    errors = np.concatenate([design.errors(rng, design.columns(rng))[:1] for _ in range(3000)])
    spread = math.sqrt(round(np.mean(errors**2)))  # The others are sums of one to three standard normals.
    return spread if metric == "rmse" else spread * math.sqrt(2 / math.pi)


def table_row(index, trials):
    design = DESIGNS[index]
    sizes, powers, coverages = [], [], []
    for metric in METRICS:
        sizes.append(f"{false_winners(design, trials, metric):.1%}")
        results = run_trials(design, trials, metric, design.worse)
        powers.append(f"{np.mean([named for named, _ in results]):.0%}")
        if design.kind == "pair" and not design.hidden:
            truth = (design.worse - 1) * true_value(design, metric)
            coverages.append(f"{np.mean([ends[0] <= truth <= ends[1] for _, ends in results]):.1%}")
    cells = [design.name, " / ".join(sizes), f"× {design.worse:g}", " / ".join(powers), " / ".join(coverages)]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    print(f"{count} trials a cell; each cell is RMSE / MAE.\n")
    print("| design | false winners | b's errors | power | coverage |\n| --- | --- | --- | --- | --- |")
    chosen = [
        index for index, each in enumerate(DESIGNS) if any(w in each.name for w in sys.argv[2:] or [""])
    ]
    with get_context("spawn").Pool() as pool:
        print("\n".join(pool.starmap(table_row, [(index, count) for index in chosen], chunksize=1)))
