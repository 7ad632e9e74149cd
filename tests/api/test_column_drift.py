"""When one column's drift begins and ends, and what is said of it."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from evalbook.pair_queries.profiles import profile
from evalbook.services.history.column_drift import find, moves_on

SHAPE = np.linspace(-1, 1, 401)
STEADY = [100, 102, 99, 101, 98, 100, 102, 99, 101, 100]


def points(periods, days=7):
    return [
        profile(date(2026, 1, 5) + timedelta(days * index), [pl.Series(values, strict=False)], len(values))
        for index, values in enumerate(periods)
    ]


def around(levels, spread=10):
    return [level + spread * SHAPE for level in levels]


def told(periods, first=10, days=7):
    """A mark for each period from `first` on, as a watch would see them: # if it has drifted."""
    every = points(periods, days)
    return "".join("#" if find("km", every[: end + 1]) else "." for end in range(first, len(every)))


def texts(share, text="rain", size=400):
    return [text] * round(size * share) + ["dry", "fog"] * round(size * (1 - share) / 2)


@pytest.mark.parametrize(
    ("usual", "last", "broken", "words"),
    [
        (100 + SHAPE, 103 + SHAPE, 500 + SHAPE, "The median of km went from 100 to 500."),
        (texts(0.1), texts(0.15), texts(0.8), "The share of 'rain' in km went from 10% to 80%."),
        (texts(0.1, None), texts(0.15, None), texts(0.8, None), "lack km went from 10% to 80%."),
        (SHAPE, SHAPE.round(2), 0 * SHAPE, "where it had 401 different values."),
        (texts(0.1), texts(0.1), SHAPE, "km now holds numbers, where it held text."),
    ],
)
def test_a_sentence_tells_the_usual_value_and_not_the_last(usual, last, broken, words):
    assert words in find("km", points([last, *[usual] * 8, last, broken])).text


def test_a_period_or_two_nearer_the_old_level_do_not_end_a_shift():
    assert told(around([*STEADY, 130, 125, 120, 114, 113, 125, 120, 114, 110, 106])) == "#########."


def test_a_step_back_that_is_like_any_other_does_not_end_a_shift():
    assert told(around([*STEADY, 120, 120, 145, 125, 145, 125, 104, 125])) == "#" * 8
    restless = [*STEADY, *STEADY, *STEADY]
    assert told(around([*restless, 110, 110, 102, 110], spread=1), first=30) == "####"


def test_a_fault_that_began_in_midweek_is_not_ended_by_a_small_step():
    assert told(around([*STEADY, 120, 160, 160, 140, 160])) == "#####"


def test_a_repair_ends_a_shift_though_the_season_has_moved_on():
    season = [STEADY[week % 10] + week for week in range(36)]
    levels = [level + 35 * (10 <= week < 30) for week, level in enumerate(season)]
    assert told(around(levels)) == "#" * 20 + "." * 6


def test_noise_lasts_as_long_as_its_spread_wherever_its_level_goes():
    noisy = around([130, 130, 100, 100, 100, 130], spread=40)
    assert told([*around(STEADY), *noisy, *around([108, 108])], first=10) == "######.."
    assert told([*around(STEADY), *around([112] * 9, spread=40), *around([112])]) == "#########."


def test_a_week_that_is_half_shifted_does_not_make_the_spread_decide():
    half = np.r_[100 + 10 * SHAPE, 125 + 10 * SHAPE]
    assert told([*around(STEADY), half, *around([125] * 30)]) == "#" * 31


def test_a_share_is_back_with_its_first_period_nearer_the_old_one():
    shares = [0] * 10 + [0.3, 0.25, 0.2, 0.16, 0.09]
    assert told([texts(share, None) for share in shares]) == "####."


def test_days_are_judged_against_half_a_year():
    levels = [*range(150, 100, -2), *STEADY * 6, 140]
    assert told(around(levels), first=85, days=1) == "."
    assert told(around(levels), first=85, days=7) == "#"


def test_a_long_series_is_not_judged_by_its_first_few_days():
    every = points(around([*STEADY, *[150, 152] * 180]), days=1)
    assert find("km", every[:300])
    assert not find("km", every)


def test_few_rows_need_a_larger_change():
    for size, expected in ((400, "#"), (20, ".")):
        assert told([texts(share, None, size) for share in [0] * 10 + [0.2]]) == expected
    for step, expected in ((1, "#"), (40, ".")):
        assert told([each[::step] for each in around([100] * 10 + [104])]) == expected
        assert told([each[::step] for each in [*around([0] * 10), *around([0], spread=20)]]) == expected


def test_few_values_leap_by_chance_but_not_to_new_ones():
    def mostly(share):
        return np.repeat([-2, -1, 0, 1, 2], [share, 100 - share, 200, 100 - share, share])

    assert told([mostly(15)] * 10 + [mostly(25)]) == "."
    assert told([mostly(25)] * 10 + [mostly(25) * 1.61]) == "#"


def test_a_prediction_that_keeps_rising_is_no_counter():
    rising = points(around(range(0, 500, 50)))
    assert moves_on("total", rising)
    assert not moves_on("predicted", rising)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        pytest.param([107, 105, 113, 122, 122], ".####", id="a new level that holds is told late"),
        pytest.param([111, 110, 105, 106, 112], "#####", id="what was told is not taken back"),
        pytest.param([102, 105, 116, 126], "...#", id="a jump may take two steps"),
        pytest.param([106, 114, 123, 128, 131], ".....", id="a trend is no jump"),
        pytest.param([112, 115, 104, 104, 111], "#####", id="the second period shows the whole jump"),
        pytest.param([160, 112, 160, 160, 100], "####.", id="nearer the old level, but far from it"),
        pytest.param([160, 112, 112, 112, 120, 104], "###...", id="the step over a spell is no new jump"),
    ],
)
def test_where_a_shift_begins_and_ends(levels, expected):
    assert told(around([*STEADY, *levels])) == expected


def test_a_slightly_wider_spread_is_no_drift_however_many_rows_show_it():
    shape = np.linspace(-1, 1, 5001)
    assert [told([*[shape] * 10, factor * shape]) for factor in (1.3, 1.5)] == [".", "#"]


def test_a_period_may_lack_a_rare_value_by_chance():
    for rare, expected in ((2, "."), (20, "#")):
        assert told([np.repeat([0, 1], [400 - count, count]) for count in [rare] * 10 + [0]]) == expected


def test_the_spread_of_a_column_that_is_mostly_zero_is_not_judged():
    def rain(storms):
        return np.repeat([0, 1, 5], [360, 40 - storms, storms])

    assert told([rain(19)] * 10 + [rain(21)]) == "."


def test_a_column_without_spread_can_shift_and_come_back():
    assert told([np.full(100, level) for level in [5] * 10 + [9, 9, 9, 5]]) == "###."
