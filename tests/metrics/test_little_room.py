"""Every answer is the same when nothing fits in memory."""

from dataclasses import asdict
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from threadpoolctl import threadpool_info

from evalbook import threads
from evalbook.domain.questions import (
    CompareQuestion,
    MetricsQuestion,
    Page,
    SegmentSearch,
    Slicing,
    Uncertainty,
)
from evalbook.errors import Conflict, Invalid, TooLarge
from evalbook.metrics.registry import BUILT_IN
from evalbook.out_of_core import joins, spill
from evalbook.pair_queries import listing, plot_data, slicing
from evalbook.pair_queries.alignment import AlignedRuns
from evalbook.pair_queries.columns import FrameColumns, resolved
from evalbook.pair_queries.pooling import RunsOnTestSet
from evalbook.protocol import limits
from evalbook.protocol.roles import Roles
from evalbook.services.compare import segments
from evalbook.services.compare.paired_test import PairedRuns, PairedSets
from evalbook.services.inspect import metrics, scores
from evalbook.services.runs import row_identity
from evalbook.services.runs.row_identity import fingerprint
from evalbook.statistics import independence
from tests.support.little_room import shrink

SIZE = 3000


def table(seed, test_set=0):
    rng = np.random.default_rng(test_set)
    frame = pl.DataFrame(
        {
            "id": [f"row {test_set}-{row}" for row in range(SIZE)],
            "actual": rng.gamma(4, 25, SIZE).round(),
            "weight": rng.integers(0, 4, SIZE) * 0.3,
            "region": rng.choice(["north", "south", "east", None], SIZE).tolist(),
            "shelf": rng.integers(0, 40, SIZE),
            "price": rng.lognormal(size=SIZE),
            "day": [date(2026, 1, 1) + timedelta(row // 30) for row in range(SIZE)],
        }
    )
    rng = np.random.default_rng([seed, test_set, 1])
    drift = np.sin(np.arange(SIZE) / 200 + seed) * 3
    noise = rng.normal(0, 5, SIZE) * np.where(frame["region"].eq_missing("south"), 1 + seed, 1)
    return frame.with_columns(predicted=frame["actual"] + noise + drift)


def run(frame, **roles):
    return FrameColumns(
        "run", Roles(**{"actual": "actual", "predicted": "predicted", "id": ["id"]} | roles), frame
    )


def shuffled(frame):
    return frame.sample(fraction=1, shuffle=True, seed=1)


def compared(a, b, by=("region", "price"), **asked):
    paired = PairedRuns(a, b, CompareQuestion(["all"], **asked))
    return [paired.test(), paired.by_slice(Slicing(list(by), page=Page(limit=7, sort="-delta")))]


def scored(test_sets, by="shelf", **asked):
    question = MetricsQuestion(**asked)
    return [
        scores.evaluate(test_sets, question),
        scores.by_slice(test_sets, question, Slicing([by], Page(100))),
    ]


def sets():
    matchups = [
        RunsOnTestSet([run(table(0, fold)), run(shuffled(table(2, fold)))], [run(shuffled(table(1, fold)))])
        for fold in (0, 1)
    ]
    paired = PairedSets(matchups, CompareQuestion(where="price > 0.5"))
    return [paired.test(), paired.by_slice(Slicing(["region"], Page(100)))]


def pending():
    frame = table(0).with_columns(actual=pl.when(pl.col("shelf") > 9).then("actual"))
    return scored([[resolved(run(frame), frame["actual"].null_count())]])


def drawn():
    columns = run(table(0))
    return [
        plot_data.scatter(columns, "price", "error", "shelf > 3"),
        plot_data.histogram(columns, "error", None),
        plot_data.trend(columns, "region", "shelf > 3", {"predicted": columns.pairs()}),
        metrics.work_out(run(table(0), output="region"), "shelf < 30", BUILT_IN),
    ]


def listed():
    aligned = AlignedRuns(run(table(0).drop("region")), run(shuffled(table(1))))
    return [
        listing.of_run(run(table(0)), "shelf > 3", Page(limit=20, sort="-abs_error")),
        listing.of_run(run(table(0)), None, Page(limit=20, sort="region,-shelf")),
        listing.of_run(run(table(0)), None, Page(limit=20, sort="-region,price")),
        listing.side_by_side(aligned, "region = 'east'", Page(limit=20, sort="-delta")),
    ]


QUESTIONS = {
    "one run": lambda: scored([[run(table(0))]], by="day"),
    "weights and a filter": lambda: scored([[run(table(0), weight="weight")]], where="region != 'east'"),
    "averaged": lambda: scored([[run(table(0), time="day")]], by="region", average_by="shelf"),
    "outputs": lambda: scored([[run(table(0).drop_nulls(), id=[], output="region")]]),
    "no rows": lambda: scored([[run(table(0), time="day", group="shelf")]], where="shelf < 0"),
    "pending": pending,
    "panel": lambda: compared(*(run(table(seed), group="shelf", time="day") for seed in (0, 1))),
    "by order": lambda: compared(run(shuffled(table(0)).drop("day")), run(table(1).drop("day"))),
    "shared rows": lambda: compared(
        run(shuffled(table(0)[200:]).drop("day", "region")), run(table(1)[:-300].drop("day")), rows="shared"
    ),
    "sets": sets,
    "segments": lambda: [
        segments.find(PairedRuns(run(table(0)), run(table(1)), CompareQuestion()), SegmentSearch())
    ],
    "plots": drawn,
    "pairs": listed,
}


def leaves(value, path=""):
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: leaf for key, each in items for name, leaf in leaves(each, f"{path}/{key}").items()}
    return {path: value}


@pytest.mark.parametrize("name", QUESTIONS)
def test_the_answer_is_the_same(name, monkeypatch):
    expected = leaves([*map(asdict, QUESTIONS[name]())])
    shrink(monkeypatch)
    assert leaves([*map(asdict, QUESTIONS[name]())]) == {
        path: pytest.approx(leaf, rel=1e-7, abs=1e-11) if isinstance(leaf, float) else leaf
        for path, leaf in expected.items()
    }


def test_ids_are_checked_across_buckets(monkeypatch):
    frame = table(0)
    expected = fingerprint(run(frame))
    shrink(monkeypatch)
    assert fingerprint(run(shuffled(frame))) == expected
    padded = run(pl.concat([frame, frame[5]]))
    with pytest.raises(Invalid, match="on pairs 6 and 3,001"):
        fingerprint(padded)
    assert list(row_identity.rows_to_keep(padded).rows[:]) == list(range(SIZE))
    with pytest.raises(Conflict, match="row 0-2999"):
        AlignedRuns(run(shuffled(frame[:-1])), run(frame))


def test_a_failure_while_rows_are_dealt_is_raised_as_it_is():
    def frames():
        yield pl.DataFrame({"bucket": [0], "value": [1]})
        raise Conflict("gone", "The run was deleted.")

    with pytest.raises(Conflict):
        list(spill.spilled(frames(), 1))


@pytest.mark.parametrize("roles", [{"group": "id"}, {"time": "price"}, {"group": "id", "time": "day"}])
def test_too_many_units_are_merged_and_the_interval_hardly_moves(roles, monkeypatch):
    def reach():
        only_these = Uncertainty(**{"group": "", "time": ""} | roles)
        found = scores.evaluate([[run(table(0))]], MetricsQuestion(["mae"], uncertainty=only_these))
        return np.diff(found.intervals["mae"])[0]

    expected = reach()
    monkeypatch.setattr(limits.DISTINCT_VALUES, "most", 2400)
    assert reach() != expected
    assert reach() == pytest.approx(expected, rel=0.15)
    with pytest.raises(TooLarge, match="DISTINCT_VALUES"):
        scores.evaluate([[run(table(0))]], MetricsQuestion(average_by="id"))


def test_a_course_and_rising_keys_are_followed_from_one_stretch_to_the_next(monkeypatch):
    shrink(monkeypatch)
    values = np.random.default_rng(0).random(SIZE)
    (sums,), centred = independence.series_sums(values[:, None]), values - values.mean()
    assert (sums.squares, sums.neighbours) == pytest.approx((centred @ centred, centred[1:] @ centred[:-1]))
    assert joins.has_repeats(np.arange(500, dtype=np.uint64) % 250)


@pytest.mark.parametrize(
    "values", [["b", "a"], ["b", None], [None, "a"], [5, -3], [5, 2**62], [5, None], [None, 1]]
)
def test_a_value_that_first_comes_in_a_later_stretch_gets_its_slice(values, monkeypatch):
    shrink(monkeypatch)
    levels = slicing.by_value(pl.Series("x", [values[0]] * 1200 + [values[1]]))
    counts = levels.grouping.counts()
    assert {levels.label(code): count for code, count in enumerate(counts)} == {values[0]: 1200, values[1]: 1}


def test_work_on_all_cores_comes_back_in_order_and_keeps_blas_to_one_thread(monkeypatch):
    monkeypatch.setattr(threads, "CORES", 3)
    assert list(threads.on_all_cores(np.square, range(50))) == [each**2 for each in range(50)]
    ours = [each for each in threadpool_info() if each["user_api"] == "blas" and "numpy" in each["filepath"]]
    assert all(each["num_threads"] == 1 for each in ours)


@pytest.mark.parametrize("little_room", [False, True])
def test_rows_that_b_lacks_play_no_part_in_the_bins_of_its_column(little_room, monkeypatch):
    if little_room:
        shrink(monkeypatch)
    a, b = run(table(0).select("id", "actual", "predicted")), run(table(1)[2000:].drop("day"))
    paired = PairedRuns(a, b, CompareQuestion(rows="shared"))
    sizes = [each.n for each in paired.by_slice(Slicing(["price"], Page(100))).slices]
    assert sizes == pytest.approx([100] * 10, abs=10)


def test_a_difference_that_overflows_is_listed_last(monkeypatch):
    shrink(monkeypatch)
    frames = [table(seed).select("id", "actual", "predicted") for seed in (0, 1)]
    expected = listing.side_by_side(AlignedRuns(*map(run, frames)), None, Page(limit=3, sort="-delta"))
    vast = pl.DataFrame({"id": ["vast"], "actual": [1e308], "predicted": [-1e308]})
    aligned = AlignedRuns(*(run(pl.concat([vast, frame])) for frame in frames))
    assert listing.side_by_side(aligned, None, Page(limit=3, sort="-delta")).pairs == expected.pairs


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_the_slice_of_zero_has_no_sign(dtype):
    levels = slicing.by_value(pl.Series("x", [-0.0, 1.0, -0.0], dtype))
    assert (levels.where(0, 0), str(levels.label(0))) == ("x = 0", "0.0")
