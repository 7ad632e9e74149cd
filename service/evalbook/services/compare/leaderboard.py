"""Rankings, one for each test set."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from evalbook.domain.questions import Ranking
from evalbook.domain.standings import Board, BoardEntry, Leaderboard, OverallStanding
from evalbook.scoring import metrics
from evalbook.services.caller import Caller
from evalbook.services.compare.ranking import losses, quick_tests, values_of
from evalbook.services.runs.search import searching
from evalbook.store import runs
from evalbook.store.search import standings
from evalbook.store.search.standings import Standing


class _Entrant(NamedTuple):
    """Sorts best first."""

    loss: float
    name: str
    value: float | None
    run: Standing


def leaderboard(caller: Caller, ranking: Ranking, confidence: float = 0.95, boards: int = 50) -> Leaderboard:
    waiting = _by_test_set(caller, ranking)
    shown: list[Board] = []
    ranked = []
    while waiting and len(shown) < boards:
        entrants, p_values, strangers = _tested(caller, waiting.pop(0), ranking)
        shown.append(_board(caller, entrants, p_values, 1 - confidence, ranking.limit))
        ranked.append(entrants)
        if strangers:
            waiting.insert(0, strangers)
    ranked += waiting
    overall = _overall(ranked)[: ranking.limit] if len(ranked) > 1 else None
    return Leaderboard(ranking.metric, confidence, shown, len(ranked), overall)


def _by_test_set(caller: Caller, ranking: Ranking) -> list[list[_Entrant]]:
    """The fullest board first, and of equals the one with the newest run."""
    metrics.find(ranking.metric)
    with searching(caller, ranking.where) as (fields, tests):
        latest = standings.latest_per_test_set(fields, tests, ranking.metric)
    values = values_of(caller, latest, ranking)
    boards: dict[str, list[_Entrant]] = defaultdict(list)
    for run, value, loss in zip(latest, values, losses(caller, latest, values, ranking), strict=True):
        boards[run.fingerprint].append(_Entrant(loss, run.name, value, run))
    return sorted(
        map(sorted, boards.values()), key=lambda board: (-len(board), -max(each.run.seq for each in board))
    )


def _tested(
    caller: Caller, entrants: list[_Entrant], ranking: Ranking
) -> tuple[list[_Entrant], dict[int, float | None], list[_Entrant]]:
    """Tests each entrant against the best, and gives those that stay, their p-values, and the strangers.

    Actuals that differ only beyond float32's precision share a fingerprint. The test finds them out, and
    they get a board of their own.
    """
    rivals = [each.run for each in entrants[1 : ranking.limit] if each.value is not None]
    results = quick_tests(caller, [(entrants[0].run, rival) for rival in rivals], ranking)
    p_values = {run.seq: result.p_value for run, result in zip(rivals, results, strict=True)}
    apart = {run.seq for run, result in zip(rivals, results, strict=True) if not result.same_test_set}
    staying = [each for each in entrants if each.run.seq not in apart]
    return staying, p_values, [each for each in entrants if each.run.seq in apart]


def corrected(p_value: float, entries: int) -> float:
    """The best was picked after the fact, so any two entries could have been the pair that is tested."""
    return min(1.0, p_value * math.comb(entries, 2))


def _board(
    caller: Caller, entrants: list[_Entrant], p_values: dict[int, float | None], alpha: float, limit: int
) -> Board:
    ranked = [each.loss for each in entrants if each.value is not None]
    shown = {each.run.seq: each for each in entrants[:limit]}
    with caller.database.read() as connection:
        found = runs.by_seqs(connection, list(shown))
    entries = []
    for run in found:
        entrant, plain = shown[run.seq], p_values.get(run.seq)
        if entrant.value is None:
            entries.append(BoardEntry(None, run, None, tied_with_best=False, p_value=None))
            continue
        p_value = None if plain is None else corrected(plain, len(ranked))
        tied = None if p_value is None else p_value >= alpha
        rank = bisect_left(ranked, entrant.loss) + 1
        entries.append(BoardEntry(rank, run, entrant.value, True if rank == 1 else tied, p_value))
    best = entrants[0].run
    return Board(best.fingerprint, best.n, len(entrants), entries)


def _overall(boards: Sequence[list[_Entrant]]) -> list[OverallStanding]:
    """A name's win rate is the share of rivals that it beats on a board, a tie counting half."""
    ranks: dict[str, list[float]] = defaultdict(list)
    win_rates: dict[str, list[float]] = defaultdict(list)
    for entrants in boards:
        scored = [each for each in entrants if each.value is not None]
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
