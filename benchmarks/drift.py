"""How often is a steady model called degraded, and how soon is a real change found?

    python -m benchmarks.drift [TRIALS]

Each trial is a year of weekly values with 5% scatter, which is looked at after every week.
"""

import sys

import numpy as np

from benchmarks.simulation import autoregressive
from evalbook.statistics import change_points

WEEKS, ONSET = 52, 26


def evalbook_rule(values):
    """The week since which the series is degraded, or None."""
    found = change_points.find(values, is_ratio=True)
    return found and found.since


def three_sigma(values):
    """The newest week, if it lies three standard deviations above the first eight."""
    usual = values[:8]
    return len(values) - 1 if len(values) > 8 and values[-1] > usual.mean() + 3 * usual.std(ddof=1) else None


def first_alarm(rule, values, start=0):
    """The week of the first alarm from `start` on, and the week that it names."""
    looks = ((week, rule(values[: week + 1])) for week in range(start, WEEKS))
    return next(((week, since) for week, since in looks if since is not None), None)


def years(trials, correlation=0.0, growth=1.0):
    return growth * (1 + 0.05 * autoregressive(np.random.default_rng(0), (trials, WEEKS), correlation))


def false_alarms(rule, trials, correlation=0.0):
    return np.mean([first_alarm(rule, year) is not None for year in years(trials, correlation)])


def step_found(rule, trials):
    """How often a step of 25% is found within four weeks, and how often also dated to within one."""
    growth = np.where(np.arange(WEEKS) < ONSET, 1, 1.25)
    alarms = [first_alarm(rule, year, ONSET) for year in years(trials, growth=growth)]
    misses = [abs(since - ONSET) for week, since in filter(None, alarms) if week < ONSET + 4]
    return len(misses) / trials, sum(miss <= 1 for miss in misses) / trials


def creep_found(rule, trials):
    """How often a creep of 1% a week is found by the end of the year, and the median delay in weeks."""
    growth = 1.01 ** np.maximum(np.arange(WEEKS) - ONSET + 1, 0)
    alarms = [first_alarm(rule, year, ONSET) for year in years(trials, growth=growth)]
    delays = [week - ONSET + 1 for week, _ in filter(None, alarms)]
    return len(delays) / trials, np.median(delays)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    print(
        "| rule | false alarm in a year | the same, ρ = 0.5 | step found | and dated | creep found | after |"
    )
    print("| --- " * 7 + "|")
    for name, rule in (("evalbook", evalbook_rule), ("three sigma", three_sigma)):
        (creeps, delay), steps = creep_found(rule, count), step_found(rule, count)
        shares = [false_alarms(rule, count), false_alarms(rule, count, 0.5), *steps, creeps]
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} | {delay:g} weeks |")
