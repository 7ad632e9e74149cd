"""Estimators made of others: the most cautious of several, and one for pooled test sets."""

from collections.abc import Sequence

import numpy as np

from evalbook.rows.groupings import Grouping
from evalbook.scoring import variance
from evalbook.scoring.pairs import Floats
from evalbook.scoring.partition import Partition
from evalbook.scoring.variance import Composite, Dependence, Estimator, Variance

_FEW_TEST_SETS = 4


def estimator(partition: Partition, ways: Sequence[Dependence], test_sets: Grouping | None) -> Estimator:
    """For rows that may depend on each other in any of these ways."""
    each = [_for_one_way(partition, way, test_sets) for way in ways]
    return each[0] if len(each) == 1 else _Cautious(each)


def _for_one_way(partition: Partition, way: Dependence, test_sets: Grouping | None) -> Estimator:
    rows = variance.estimator(partition, way)
    if way.reason:
        rows.method += f", because {way.reason}"
    if test_sets is None:
        return rows
    parts = [rows, variance.estimator(partition, Dependence(test_sets))]
    if way.group and not way.time and not way.group.lies_within(test_sets):
        # Of a group that spans test sets, their scatter sees only each piece by itself.
        parts.append(variance.estimator(partition, Dependence(way.group.cross(test_sets)[0])))
    return _TestSets(parts)


class _Cautious(Composite):
    """On each slice, the least sure of several estimators."""

    def __init__(self, parts: Sequence[Estimator]) -> None:
        super().__init__(parts)
        self.method = "; and ".join(part.method for part in reversed(parts)) + "; whichever is less sure"

    def finish(self, totals: Floats) -> Variance:
        return variance.widest([part.finish(own) for part, own in self.split(totals)])


class _TestSets(Composite):
    """The variance of the rows, plus however much more the test sets differ than their rows explain.

    Each fold has a model of its own, whose luck in training no row shows.
    """

    def __init__(self, parts: Sequence[Estimator]) -> None:
        super().__init__(parts)
        self.method = parts[0].method

    def finish(self, totals: Floats) -> Variance:
        rows, between, *pieces = (part.finish(own) for part, own in self.split(totals))
        explained = pieces[0] if pieces else rows
        found = rows.widened([(between.value - explained.value, between.freedom)])
        # A small excess is often a large one seen by chance. The root leans towards the plain t test on
        # the test sets, the more so the more of them there are, since it then costs little power.
        share = (found.luck / found.value) ** (1 / between.freedom)
        found = found._replace(freedom=variance.blend(share, between.freedom, rows.freedom))
        # Very few test sets often agree by chance, so only that plain test is safe. Its interval is still
        # no narrower than that of the rows.
        narrowing = variance.critical(rows.freedom, 0.05) / variance.critical(between.freedom, 0.05)
        value = np.maximum(
            between.value + np.maximum(rows.value - explained.value, 0), rows.value * narrowing**2
        )
        plain = Variance(value, between.freedom, 0, np.maximum(value - rows.value, 0))
        are_few = between.freedom < _FEW_TEST_SETS - 0.5
        return Variance(*(np.where(are_few, *both) for both in zip(plain, found, strict=True)))
