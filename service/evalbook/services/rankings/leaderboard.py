"""Rankings, one for each test set."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from evalbook.domain.comparison import QuickTest
from evalbook.domain.questions import Ranking, Slicing
from evalbook.domain.standings import (
    BetterVersion,
    Board,
    BoardEntry,
    Leaderboard,
    OverallStanding,
    PinnedEntry,
)
from evalbook.errors import Invalid
from evalbook.services.caller import Caller
from evalbook.services.compare.sets import Members, quick_set_tests
from evalbook.services.rankings.baselines import Baseline
from evalbook.services.rankings.board_slices import add_slices
from evalbook.services.rankings.entrants import Contest, Entrant, of_runs, of_sets
from evalbook.services.rankings.ranking import quick_tests
from evalbook.services.rankings.unchanged import while_unchanged
from evalbook.services.runs.rescoring import without_outdated
from evalbook.store import runs
from evalbook.store.search.standings import Member, Standing


def leaderboard(
    caller: Caller,
    ranking: Ranking,
    confidence: float = 0.95,
    boards: int = 50,
    every_run: bool = False,
    group_by: Sequence[str] = (),
    baseline: str | None = None,
    slicing: Slicing | None = None,
) -> Leaderboard:
    caller.metrics[ranking.metric]  # Refuses an unknown one before any run is read.
    if every_run and group_by:
        raise Invalid(
            "invalid_parameter", "`entries=all` ranks single runs and `group_by` ranks sets. Leave one out."
        )
    asked = ranking, confidence, boards, every_run, group_by, baseline, slicing
    if baseline:  # It may be a run of another project.
        return _leaderboard(caller, *asked)
    return while_unchanged(caller, ["leaderboard", *asked], lambda: _leaderboard(caller, *asked))


def _leaderboard(
    caller: Caller,
    ranking: Ranking,
    confidence: float,
    boards: int,
    every_run: bool,
    group_by: Sequence[str],
    baseline: str | None,
    slicing: Slicing | None,
) -> Leaderboard:
    waiting = of_sets(caller, ranking, group_by) if group_by else of_runs(caller, ranking, every_run)
    against = Baseline(caller, baseline, waiting, ranking, confidence) if baseline else None
    shown: list[Board] = []
    ranked = []
    while waiting and len(shown) < boards:
        contest = waiting.pop(0)
        tests, strangers = _test(caller, contest, ranking)
        shown.append(_board(caller, contest, tests, 1 - confidence, ranking))
        ranked.append(contest)
        if strangers:
            waiting.insert(0, replace(contest, entrants=strangers))
    entries = [_with_runs(board, contest) for board, contest in zip(shown, ranked, strict=True)]
    if slicing:
        add_slices(caller, [each for on_board in entries for each in on_board], ranking, slicing)
    if against:
        for contest, on_board in zip(ranked, entries, strict=True):
            its_runs = against.on(contest)
            for entry, side in on_board:
                entry.skill = against.skill(its_runs, side)
    ranked += waiting
    held_out = [contest.entrants for contest in ranked if not contest.training]
    overall = _overall(held_out)[: ranking.limit] if len(held_out) > 1 else None
    by = list(slicing.by) if slicing else None
    return Leaderboard(ranking.metric, confidence, shown, len(ranked), overall, baseline or None, by)


def _with_runs(board: Board, contest: Contest) -> list[tuple[BoardEntry, Members]]:
    sides = {each.run.seq: each.side for each in contest.entrants}
    return [(entry, sides[entry.run.seq]) for entry in board.entries]


def _test(caller: Caller, contest: Contest, ranking: Ranking) -> tuple[dict[int, QuickTest], list[Entrant]]:
    """Tests each entrant against the best. Gives the tests, and takes out the strangers.

    Actuals that differ only beyond float32's precision share a fingerprint. The test finds them out, and
    they get a board of their own.
    """
    best, *others = entrants = contest.entrants
    rivals = [each for each in others[: ranking.limit - 1] if each.value is not None]
    if all(len(each.side) == 1 for each in (best, *rivals)):
        results = quick_tests(caller, [(best.run, each.run) for each in rivals], ranking)
    else:
        results = quick_set_tests(caller, [(best.side, each.side) for each in rivals], ranking)
    tested = {each.run.seq: result for each, result in zip(rivals, results, strict=True)}
    apart = {seq for seq, result in tested.items() if not result.same_test_set}
    contest.entrants = [each for each in entrants if each.run.seq not in apart]
    return tested, [each for each in entrants if each.run.seq in apart]


def _strangers(
    caller: Caller, duos: Iterable[tuple[Standing | Member, Standing | Member]], ranking: Ranking
) -> set[int]:
    """The second runs that a comparison would not pair with the first. Only other copies can be such."""
    doubtful = [(first, second) for first, second in duos if first.in_order != second.in_order]
    results = quick_tests(caller, doubtful, ranking) if doubtful else []
    return {duo[1].seq for duo, result in zip(doubtful, results, strict=True) if not result.same_test_set}


def corrected(p_value: float, entries: int) -> float:
    """The best was picked after the fact, so any two entries could have been the pair that is tested."""
    return min(1.0, p_value * math.comb(entries, 2))


def _board(
    caller: Caller, contest: Contest, tests: dict[int, QuickTest], alpha: float, ranking: Ranking
) -> Board:
    ranked = [each.loss for each in contest.entrants if each.value is not None]
    shown = {each.run.seq: each for each in contest.entrants[: ranking.limit]}
    apart = _strangers(
        caller, [(each.run, each.better[0]) for each in shown.values() if each.better], ranking
    )
    with caller.database.read() as connection:
        found = runs.by_seqs(connection, list(shown))
    entries = []
    for run in without_outdated(caller, found):
        entrant, test = shown[run.seq], tests.get(run.seq)
        entry = BoardEntry(None, run, entrant.value, False, None, key=entrant.key, runs=len(entrant.side))
        entry.pending = entrant.pending or entrant.run.pending
        entries.append(entry)
        if entrant.better and entrant.better[0].seq not in apart:
            older, value = entrant.better
            entry.better_version = BetterVersion(older.id, older.version, value)
        if entrant.value is not None:
            entry.rank = bisect_left(ranked, entrant.loss) + 1
            if test and test.p_value is not None:
                entry.p_value, entry.method = corrected(test.p_value, len(ranked)), test.method
            tied = None if entry.p_value is None else entry.p_value >= alpha
            entry.tied_with_best = True if entry.rank == 1 else tied
    return Board(
        fingerprint=contest.fingerprint,
        dataset=_dataset(contest),
        split=_commonest(each.run.split for each in contest.entrants),
        levels=list(contest.levels) or None,
        n=contest.n,
        test_sets=contest.test_sets,
        entry_count=len(contest.entrants),
        entries=entries,
        pinned=_pinned(caller, contest, ranking),
    )


def _dataset(contest: Contest) -> str | None:
    """Test sets that are pooled have a name only if they all have the same one."""
    names = [run.dataset for each in contest.entrants for run in each.side]
    return None if contest.test_sets > 1 and len(set(names)) > 1 else _commonest(names)


def _commonest(labels: Iterable[str | None]) -> str | None:
    counts = Counter(filter(None, labels))
    return max(counts, key=counts.__getitem__, default=None)


def _pinned(caller: Caller, contest: Contest, ranking: Ranking) -> list[PinnedEntry]:
    if not contest.pinned:
        return []
    pinned = [each.run for each in contest.pinned.values()]
    apart = _strangers(caller, [(contest.entrants[0].run, run) for run in pinned], ranking)
    with caller.database.read() as connection:
        found = {
            run.seq: run for run in runs.by_seqs(connection, [r.seq for r in pinned if r.seq not in apart])
        }
    return [
        PinnedEntry(alias, without_outdated(caller, [found[each.run.seq]])[0], each.value)
        for alias, each in contest.pinned.items()
        if each.run.seq in found
    ]


def _overall(boards: Sequence[list[Entrant]]) -> list[OverallStanding]:
    """A name's win rate is the share of rivals that it beats on a board, a tie counting half."""
    ranks: dict[str, list[float]] = defaultdict(list)
    win_rates: dict[str, list[float]] = defaultdict(list)
    for entrants in boards:
        scored = [each for each in entrants if each.is_latest and each.value is not None]
        if len(scored) < 2:
            continue
        ranked = [each.loss for each in scored]
        for each in scored:
            rank = (bisect_left(ranked, each.loss) + bisect_right(ranked, each.loss) + 1) / 2
            ranks[each.name].append(rank)
            win_rates[each.name].append((len(scored) - rank) / (len(scored) - 1))
    overall = [
        OverallStanding(name, len(of), fmean(of), fmean(win_rates[name])) for name, of in ranks.items()
    ]
    return sorted(overall, key=lambda each: (-each.win_rate, each.mean_rank, each.name))
