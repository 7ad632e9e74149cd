"""Leaderboards: a ranking for each test set, with ties, slices, and skill against a baseline."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from evalbook.domain import test_sets
from evalbook.domain.comparison import QuickTest
from evalbook.domain.evaluation import ScoredSlice, SlicePage
from evalbook.domain.questions import Entries, MetricsQuestion, Ranking, Rows, Slicing
from evalbook.domain.run import Run
from evalbook.domain.standings import (
    BetterVersion,
    Board,
    BoardEntry,
    Leaderboard,
    OverallStanding,
    PinnedEntry,
    Skill,
)
from evalbook.errors import Conflict, Invalid, NotFound, Problem, TooLarge, nearest, quoted, unknown
from evalbook.protocol import limits
from evalbook.services.caller import Caller
from evalbook.services.compare.paired_test import PairedSets
from evalbook.services.compare.sets import (
    Members,
    RunsByTestSet,
    is_table,
    match_test_sets,
)
from evalbook.services.compare.sharing import SharedRows
from evalbook.services.inspect.scores import finite, finite_interval
from evalbook.services.models import table
from evalbook.services.rankings import shared_boards, summed
from evalbook.services.rankings.draft_boards import DraftBoard, DraftEntry, of_groups, of_runs
from evalbook.services.rankings.ranking import quick_tests, tested_quickly, while_unchanged
from evalbook.services.runs.rescoring import without_outdated
from evalbook.services.runs.search import searching
from evalbook.statistics import inference
from evalbook.store import runs
from evalbook.store.search import standings
from evalbook.store.search.standings import GroupedRun, Standing


def leaderboard(
    caller: Caller,
    ranking: Ranking,
    confidence: float = 0.95,
    boards: int = 50,
    entries: Entries = "latest",
    group_by: Sequence[str] = (),
    baseline: str | None = None,
    slicing: Slicing | None = None,
    rows: Rows = "all",
) -> Leaderboard:
    caller.metrics[ranking.metric]  # Refuses an unknown one before any run is read.
    if entries != "latest" and group_by:
        ranks = "single runs" if entries == "all" else "whole models"
        raise Invalid(
            "invalid_parameter",
            f"`entries={entries}` ranks {ranks} and `group_by` ranks sets. Leave one out.",
        )
    asked = ranking, confidence, boards, entries, group_by, baseline, slicing, rows
    if baseline:  # It may be a run of another project.
        return _leaderboard(caller, *asked)
    return while_unchanged(caller, ["leaderboard", *asked], lambda: _leaderboard(caller, *asked))


def _leaderboard(
    caller: Caller,
    ranking: Ranking,
    confidence: float,
    boards: int,
    kind: Entries,
    group_by: Sequence[str],
    baseline: str | None,
    slicing: Slicing | None,
    rows: Rows,
) -> Leaderboard:
    if rows == "shared":
        waiting = shared_boards.on_shared_rows(caller, ranking, kind, group_by)
    elif kind == "models":
        waiting = shared_boards.of_models(caller, ranking)
    else:
        waiting = (
            of_groups(caller, ranking, group_by) if group_by else of_runs(caller, ranking, kind == "all")
        )
    against = Baseline(caller, baseline, waiting, ranking, confidence) if baseline else None
    shown: list[Board] = []
    ranked = []
    while waiting and len(shown) < boards:
        draft = waiting.pop(0)
        tests, apart = _test(caller, draft, ranking)
        if apart and draft.shared:  # Without them, the others may share more rows.
            both = (draft, replace(draft, entries=apart))
            waiting[:0] = [shared_boards.ranked(caller, each, ranking) for each in both]
            continue
        shown.append(_board(caller, draft, tests, 1 - confidence, ranking))
        ranked.append(draft)
        if apart:
            waiting.insert(0, replace(draft, entries=apart))
    entries = [_with_runs(board, draft) for board, draft in zip(shown, ranked, strict=True)]
    if ranking.sum_by:
        for board, draft, on_board in zip(shown, ranked, entries, strict=True):
            for entry, each in reversed(on_board if draft.n else ()):  # The board's `n` is that of the best.
                matched = draft.rows_of(caller, ranking, each)
                board.n, entry.pending, entry.reason = summed.count(caller, matched, ranking)
    if slicing:
        sliced = [
            (entry, draft.rows_of(caller, ranking, each))
            for draft, on_board in zip(ranked, entries, strict=True)
            for entry, each in on_board
            if draft.n
        ]
        add_slices(caller, sliced, ranking, slicing)
    if against:
        for draft, on_board in zip(ranked, entries, strict=True):
            its_runs = against.on(draft)
            shared = against.beside(draft, its_runs)
            for entry, each in on_board:
                entry.skill = against.skill(its_runs, each, draft, shared)
    ranked += waiting
    held_out = [draft.entries for draft in ranked if not draft.training]
    overall = _overall(held_out)[: ranking.limit] if len(held_out) > 1 else None
    by = list(slicing.by) if slicing else None
    return Leaderboard(ranking.metric, confidence, shown, len(ranked), overall, baseline or None, by)


def _with_runs(board: Board, draft: DraftBoard) -> list[tuple[BoardEntry, DraftEntry]]:
    drafted = {(each.cache.run or each.run).seq: each for each in draft.entries}
    return [(entry, drafted[entry.run.seq]) for entry in board.entries]


def _test(
    caller: Caller, draft: DraftBoard, ranking: Ranking
) -> tuple[dict[int, QuickTest], list[DraftEntry]]:
    """Each entry's test against the best, by `seq`, and the entries that turn out to be on other test sets.

    Actuals that differ only beyond float32's precision share a fingerprint. The test tells them apart, and
    those entries are taken off this board.
    """
    best, *others = entries = draft.entries
    rivals = [each for each in others[: ranking.limit - 1] if each.value is not None]
    if draft.shared or any(each.waiting for each in entries):
        tested = {
            each.run.seq: _quick_test(caller, draft.rows_of(caller, ranking, best, each), ranking)
            for each in rivals
        }
    else:
        kept = {each.run.seq: each.cache.test for each in rivals}
        tested = {seq: test[1] for seq, test in kept.items() if test and test[0] == best.run.content}
        untested = [each for each in rivals if each.run.seq not in tested]
        results = quick_tests(caller, [(best.side, each.side) for each in untested], ranking)
        for each, result in zip(untested, results, strict=True):
            tested[each.run.seq], each.cache.test = result, (best.run.content, result)
    apart = {seq for seq, result in tested.items() if not result.same_test_set}
    draft.entries = [each for each in entries if each.run.seq not in apart]
    return tested, [each for each in entries if each.run.seq in apart]


def _quick_test(caller: Caller, matched: RunsByTestSet, ranking: Ranking) -> QuickTest:
    question = ranking.comparison()

    def compute() -> QuickTest:
        return tested_quickly(lambda: matched.paired(caller, question))

    return matched.cached(caller, ["quick test", question], QuickTest, compute)


def _on_other_test_sets(
    caller: Caller, compared: Iterable[tuple[Standing | GroupedRun, Standing | GroupedRun]], ranking: Ranking
) -> set[int]:
    """The `seq` of each second run that a comparison would refuse to pair with the first."""
    doubtful = [([first], [second]) for first, second in compared if first.in_order != second.in_order]
    results = quick_tests(caller, doubtful, ranking) if doubtful else []
    return {b[0].seq for (_, b), result in zip(doubtful, results, strict=True) if not result.same_test_set}


def corrected(p_value: float, entries: int) -> float:
    """The p-value corrected for all pairs of entries, since the best was picked after the fact."""
    return min(1.0, p_value * math.comb(entries, 2))


def _board(
    caller: Caller, draft: DraftBoard, tests: dict[int, QuickTest], alpha: float, ranking: Ranking
) -> Board:
    ranked = [each.loss for each in draft.entries if each.value is not None]
    shown = {each.run.seq: each for each in draft.entries[: ranking.limit]}
    apart = _on_other_test_sets(
        caller, [(each.run, each.better[0]) for each in shown.values() if each.better], ranking
    )
    with caller.database.read() as connection:
        for run in runs.by_seqs(connection, [seq for seq, each in shown.items() if not each.cache.run]):
            shown[run.seq].cache.run = run
    found = [each.cache.run for each in shown.values() if each.cache.run]
    by_run = {each.cache.run.seq: each for each in shown.values() if each.cache.run}
    are_models = any(run.members for run in found)
    entries = []
    for run in (
        [table.with_scores(caller, r) for r in found] if are_models else without_outdated(caller, found)
    ):
        drafted = by_run[run.seq]
        test = tests.get(drafted.run.seq)
        entry = BoardEntry(
            None, run, drafted.value, False, None, key=drafted.key, runs=len(run.members or drafted.side)
        )
        entry.pending = drafted.pending if are_models else drafted.pending or drafted.run.pending
        entry.lost = draft.shared.overlap.lost[drafted.place] if draft.shared else None
        entries.append(entry)
        if drafted.better and drafted.better[0].seq not in apart:
            older, value = drafted.better
            entry.better_version = BetterVersion(older.id, older.version, value)
        if drafted.value is not None:
            entry.rank = bisect_left(ranked, drafted.loss) + 1
            if test and test.p_value is not None:
                entry.p_value, entry.method = corrected(test.p_value, len(ranked)), test.method
            tied = None if entry.p_value is None else entry.p_value >= alpha
            entry.tied_with_best = True if entry.rank == 1 else tied
    return Board(
        fingerprint=draft.fingerprint,
        dataset=_dataset(draft),
        split=_commonest(each.run.split for each in draft.entries),
        levels=list(draft.levels) or None,
        n=draft.n,
        test_sets=draft.test_sets,
        entry_count=len(draft.entries),
        entries=entries,
        pinned=_pinned(caller, draft, ranking),
        earlier_boards=draft.earlier_boards,
        is_earlier=draft.is_earlier,
    )


def _dataset(draft: DraftBoard) -> str | None:
    """Test sets that are pooled have a name only if they all have the same one."""
    members = (run for each in draft.entries for run in each.side)
    names = [run.labels.dataset if isinstance(run, Run) else run.dataset for run in members]
    return None if draft.test_sets > 1 and len(set(names)) > 1 else _commonest(names)


def _commonest(labels: Iterable[str | None]) -> str | None:
    counts = Counter(filter(None, labels))
    return max(counts, key=counts.__getitem__, default=None)


def _pinned(caller: Caller, draft: DraftBoard, ranking: Ranking) -> list[PinnedEntry]:
    if not draft.pinned:
        return []
    pinned = [each.run for each in draft.pinned.values()]
    apart = _on_other_test_sets(caller, [(draft.entries[0].run, run) for run in pinned], ranking)
    with caller.database.read() as connection:
        found = {
            run.seq: run for run in runs.by_seqs(connection, [r.seq for r in pinned if r.seq not in apart])
        }
    return [
        PinnedEntry(alias, without_outdated(caller, [found[each.run.seq]])[0], each.value)
        for alias, each in draft.pinned.items()
        if each.run.seq in found
    ]


def _overall(boards: Sequence[list[DraftEntry]]) -> list[OverallStanding]:
    """Each name's mean rank and win rate, which is the share of rivals that it beats. A tie counts half."""
    ranks: dict[str, list[float]] = defaultdict(list)
    win_rates: dict[str, list[float]] = defaultdict(list)
    for entries in boards:
        scored = [each for each in entries if each.is_latest and each.value is not None]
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


def add_slices(
    caller: Caller, entries: Sequence[tuple[BoardEntry, RunsByTestSet]], ranking: Ranking, slicing: Slicing
) -> None:
    """Gives each entry its slices, unless it lacks the column. If all lack it, that is an error."""
    limits.SLICED_ENTRIES.enforce(len(entries), "entries to slice", "Lower `limit`, or narrow `where`.")
    problems: list[Problem] = []
    total = 0
    for entry, matched in entries:
        try:
            page = _slices(caller, matched, ranking, slicing)
        except (Conflict, Invalid, NotFound) as problem:
            problems.append(problem)
            continue
        total += page.slice_count
        limits.SLICES_PAGE.enforce(total, "slices on a leaderboard", "Lower `limit`, or set `bins`.")
        entry.slices = page.slices
    if problems and len(problems) == len(entries):
        raise problems[0]


def _slices(
    caller: Caller, matched: RunsByTestSet, ranking: Ranking, slicing: Slicing
) -> SlicePage[ScoredSlice]:
    """One entry's slices, with the usual metrics, and the board's if it is not one of them."""
    usual = MetricsQuestion(**ranking.aggregation)
    page = matched.slices(caller, usual, slicing)
    if page.slices and ranking.metric not in page.slices[0].metrics:
        more = matched.slices(caller, replace(usual, metrics=[ranking.metric]), slicing)
        for each, extra in zip(page.slices, more.slices, strict=True):
            each.metrics.update(extra.metrics)
            each.undefined.update(extra.undefined)
    return page


def skill_of_b(paired: PairedSets) -> Skill:
    """The skill of b against a, in a metric for which lower is better."""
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
    error = inference.ratio_error(
        a, b, paired.metric, selection.estimator(partition), selection.cells_are_sampled
    )
    low, high = inference.interval(difference, error, paired.question.uncertainty.alpha)
    ends = finite_interval(low[0], high[0])
    return Skill(found, ends, None if ends else "there are too few rows for an interval")


class Baseline:
    """What skill is measured against: an entry's name or key, or any run, even one that fails `where`."""

    def __init__(
        self, caller: Caller, name: str, drafts: Sequence[DraftBoard], ranking: Ranking, confidence: float
    ) -> None:
        self._caller, self._name, self._metric = caller, name, caller.metrics[ranking.metric]
        self._ranking, self._question = ranking, ranking.comparison(confidence)
        entered = {each.name for draft in drafts for each in draft.entries}
        self._runs: Members = []
        self._versions: list[Standing] = []  # If it is a name.
        try:
            self._runs = self._referred_to()
        except (NotFound, Conflict) as problem:
            if name.removesuffix("@all") in entered or name in entered:
                return
            if nearest(name, entered) and "@" not in name:
                raise unknown("baseline", name, entered) from None
            raise Invalid("unknown_baseline", f"Unknown baseline. {problem.detail}") from None

    def _referred_to(self) -> Members:
        """A name means all its versions, oldest first, since each test set has its own latest."""
        run = table.find(self._caller, self._name)
        if run.name != self._name:
            return [run] if run.n else []
        literal = self._name.replace("'", "''")
        with searching(self._caller, f"name = '{literal}'") as (fields, tests):
            found = standings.every(fields, [*tests, standings.HAS_ACTUALS], self._metric.name)
        self._versions = sorted(found, key=lambda each: each.version)
        return self._versions

    def on(self, draft: DraftBoard) -> Members:
        """Its runs on a board. There are none unless it has all the board's test sets."""
        for each in draft.entries:
            is_its_table = is_table(each.side[0]) and self._name == f"{each.name}@all"
            if is_its_table or (each.name == self._name and each.is_latest):
                return each.side
        if draft.shared:
            return self._on_shared_rows(draft)
        if any(map(is_table, self._runs)):
            return []
        count = len(self._runs)
        names = test_sets.identify([*self._runs, *draft.entries[0].side])
        latest, needed = dict(zip(names[:count], self._runs, strict=True)), dict.fromkeys(names[count:])
        return [latest[name] for name in needed] if needed.keys() <= latest.keys() else []

    def _on_shared_rows(self, draft: DraftBoard) -> Members:
        """A name means its latest version, or its table, on the board's dataset and split."""
        first = draft.entries[0].run
        own = [run for run in self._versions if (run.dataset, run.split) == (first.dataset, first.split)]
        if own and is_table(draft.entries[0].side[0]):
            among = replace(self._caller, dataset=first.dataset or "", split=first.split or "")
            return [table.of_name(among, self._name)]
        return own[-1:] if self._versions else self._runs

    def beside(self, draft: DraftBoard, baseline: Members) -> tuple[SharedRows, int] | None:
        """A board's shared rows, and the baseline's place among their sides. It must have them all."""
        if not (draft.shared and draft.n and baseline):
            return None
        if entry := next((each for each in draft.entries if each.side is baseline), None):
            return draft.shared, entry.place
        shared = SharedRows(self._caller, [*draft.shared.sides, baseline])
        return (shared, len(draft.shared.sides)) if shared.overlap.n == draft.n else None

    def skill(
        self, baseline: Members, entry: DraftEntry, draft: DraftBoard, shared: tuple[SharedRows, int] | None
    ) -> Skill:
        side = entry.side
        if self._metric.better != "lower":
            return Skill(reason=f"skill needs a metric for which lower is better, unlike {self._metric.name}")
        if not baseline:
            return Skill(reason=f"{quoted(self._name)} has no run on this test set")
        if draft.shared and not shared:
            lack = f"{quoted(self._name)} lacks some of the board's rows"
            return Skill(reason=lack if draft.n else "the entries have no row in common")
        caller, question = self._caller, self._question
        try:
            matched = shared[0].of(shared[1], entry.place) if shared else match_test_sets(baseline, side)
            its_runs = next((each.all_runs for each in draft.entries if each.side is baseline), baseline)
            others = [
                each.all_runs for each in (draft.entries if shared else [entry]) if each.side is not baseline
            ]
            matched = summed.awaiting(caller, matched, self._ranking, [its_runs, *others])
            found = matched.cached(
                caller, ["skill", question], Skill, lambda: skill_of_b(matched.paired(caller, question))
            )
        except (Conflict, Invalid, NotFound, TooLarge) as problem:
            return Skill(reason=problem.detail)
        is_itself = {run.seq for run in baseline} == {run.seq for run in side}
        return Skill(0.0, (0.0, 0.0)) if is_itself and found.value is not None else found
