"""How much of a baseline's loss a model removes."""

from evalbook.analysis.paired import PairedSets
from evalbook.analysis.scores import finite, finite_interval
from evalbook.domain.standings import Skill
from evalbook.scoring import skill


def of_b(paired: PairedSets) -> Skill:
    """Against a, in a metric for which lower is better."""
    partition, selection = paired.partition(), paired.selection
    difference = paired.difference(partition)
    baseline, value = finite(difference.a.values[0]), finite(difference.b.values[0])
    if baseline is None:
        return Skill(reason=f"the baseline's value is undefined: {difference.a.reasons[0]}")
    if value is None:
        return Skill(reason=f"the value is undefined: {difference.b.reasons[0]}")
    if baseline <= 0:
        return Skill(reason=f"the baseline's value is {'negative' if baseline else 0}")
    found = finite(1 - value / baseline)
    if found is None:
        return Skill(reason="the baseline's value is too near 0")
    if value <= 0:
        return Skill(found, reason="there is no interval for a value that is not above 0")
    if finite(difference.p_value[0]) is None:
        return Skill(found, reason="there is no interval, because the difference has no test")
    a, b = paired.scorers(partition)
    error = skill.ratio_error(
        a, b, paired.metric, selection.estimator(partition), selection.cells_are_sampled
    )
    low, high = skill.interval(difference, error, paired.question.uncertainty.alpha)
    ends = finite_interval(low[0], high[0])
    return Skill(found, ends, None if ends else "there are too few rows for an interval")
