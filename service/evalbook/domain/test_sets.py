"""The one rule for which runs are on the same test set. Every route that sets runs side by side uses it.

Two runs with ids are on one test set if their fingerprints are equal. A run without ids pairs by position,
so it also joins runs that have the same actuals, weights and outputs in the same order.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol


class OnTestSet(Protocol):
    @property
    def fingerprint(self) -> str | None: ...
    @property
    def in_order(self) -> str | None: ...
    @property
    def has_ids(self) -> bool: ...


def identify(runs: Sequence[OnTestSet], counts: Sequence[int] = ()) -> list[str]:
    """A name for each finished run's test set: the fingerprint of one of the runs on it.

    `counts` says how many runs each one stands for, if not only for itself.
    """
    with_ids: Counter[tuple[str | None, str | None]] = Counter()
    for run, count in zip(runs, counts or [1] * len(runs), strict=True):
        if run.has_ids:
            with_ids[run.in_order, run.fingerprint] += count
    # Test sets with different ids can have the same actuals. The commonest takes the runs that have none.
    ranked = sorted(with_ids, key=lambda each: (with_ids[each], each[1]))
    by_order = dict(ranked)
    joins = {
        run.fingerprint: by_order[run.in_order]
        for run in runs
        if not run.has_ids and run.in_order in by_order
    }
    return [joins.get(run.fingerprint, run.fingerprint) or "" for run in runs]
