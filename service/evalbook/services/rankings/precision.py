"""Actuals that differ only beyond float32's precision share a fingerprint, but may not be comparable."""

from collections.abc import Sequence

from evalbook.domain import test_sets
from evalbook.domain.questions import Ranking
from evalbook.services.caller import Caller
from evalbook.services.rankings.ranking import quick_tests
from evalbook.store.search.standings import Member, below

# With errors above this share of the actuals, float32's rounding is under a ten-thousandth of them.
_SMALL_WAPE = 1e-3


def checked_test_sets(caller: Caller, members: Sequence[Member]) -> list[str]:
    """Each run's test set, apart from the others if a comparison would refuse its copy of the actuals.

    This is for summaries, which run no test that would find it out. Few runs have their pairs read.
    """
    names = test_sets.identify(members)
    with caller.database.read() as connection:
        sensitive = below(connection, caller.project, "wape", _SMALL_WAPE)
    if not sensitive:
        return names
    copies = {
        (name, run.in_order): run for name, run in zip(names, members, strict=True) if run.seq in sensitive
    }
    at_risk = {name for name, _ in copies}
    oldest: dict[str, Member] = {}
    for name, run in zip(names, members, strict=True):
        if name in at_risk and run.seq <= oldest.get(name, run).seq:
            oldest[name] = run
    doubtful = [(name, copy) for name, copy in copies if copy != oldest[name].in_order]
    if not doubtful:
        return names
    results = quick_tests(caller, [(oldest[name], copies[name, copy]) for name, copy in doubtful], Ranking())
    apart = {copy for copy, result in zip(doubtful, results, strict=True) if not result.same_test_set}
    return [
        (run.in_order or name) if (name, run.in_order) in apart else name
        for name, run in zip(names, members, strict=True)
    ]
