"""Rankings, one for each test set."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from evalbook.scoring import metrics
from evalbook.scoring.metrics import Metric
from evalbook.services import comparison, evaluation
from evalbook.services.documents import run_document
from evalbook.services.runs import searching
from evalbook.services.scope import Document, Scope
from evalbook.store import runs, standings
from evalbook.store.standings import Standing


class Entry(NamedTuple):
    loss: float
    name: str
    value: float | None
    run: Standing


def leaderboard(
    scope: Scope,
    metric: str = "rmse",
    where: str | None = None,
    average_by: str | None = None,
    confidence: float = 0.95,
    limit: int = 1000,
    boards: int = 50,
) -> Document:
    ranked_by = metrics.find(metric)
    with searching(scope, where) as (fields, tests):
        latest = standings.latest_per_test_set(fields, tests, metric)
    values = evaluation.values_of(scope, latest, ranked_by, average_by)
    losses = evaluation.losses(scope, latest, values, ranked_by)
    by_test_set: dict[str, list[Entry]] = defaultdict(list)
    for run, value, loss in zip(latest, values, losses, strict=True):
        by_test_set[run.fingerprint].append(Entry(loss, run.name, value, run))
    waiting = sorted(
        map(sorted, by_test_set.values()), key=lambda board: (-len(board), -max(e.run.seq for e in board))
    )
    shown: list[Document] = []
    ranked = []
    while waiting and len(shown) < boards:
        entries, p_values, strangers = _tested(scope, waiting.pop(0), ranked_by, average_by, limit)
        shown.append(_board(scope, entries, p_values, 1 - confidence, limit))
        ranked.append(entries)
        waiting[:0] = [strangers] if strangers else []
    ranked += waiting
    overall = {"overall": _overall(ranked)[:limit]} if len(ranked) > 1 else {}
    return {
        "metric": metric,
        "confidence": confidence,
        "boards": shown,
        "board_count": len(ranked),
        **overall,
    }


def _tested(
    scope: Scope, entries: list[Entry], metric: Metric, average_by: str | None, limit: int
) -> tuple[list[Entry], dict[int, float | None], list[Entry]]:
    """Tests each entry against the best. Actuals that differ only beyond float32's precision share a
    fingerprint, so this may also find strangers, who get a board of their own.
    """
    rivals = [entry.run for entry in entries[1:limit] if entry.value is not None]
    results = comparison.p_values(scope, [(entries[0].run, rival) for rival in rivals], metric, average_by)
    p_values = {run.seq: result["p_value"] for run, result in zip(rivals, results, strict=True)}
    apart = {run.seq for run, result in zip(rivals, results, strict=True) if not result["same_test_set"]}
    return (
        [e for e in entries if e.run.seq not in apart],
        p_values,
        [e for e in entries if e.run.seq in apart],
    )


def corrected(p_value: float, entries: int) -> float:
    """The best was picked after the fact, so any two entries could have been the pair that is tested."""
    return min(1.0, p_value * math.comb(entries, 2))


def _board(
    scope: Scope, entries: list[Entry], p_values: dict[int, float | None], alpha: float, limit: int
) -> Document:
    losses = [entry.loss for entry in entries if entry.value is not None]
    with scope.database.read() as link:
        records = {run.seq: run for run in runs.by_seqs(link, [entry.run.seq for entry in entries[:limit]])}
    rows = []
    for entry in entries[:limit]:
        raw = p_values.get(entry.run.seq)
        p_value = None if raw is None else corrected(raw, len(losses))
        tied = None if p_value is None else p_value >= alpha
        if entry.value is None or entry.loss == losses[0]:
            tied = entry.value is not None
        if entry.run.seq in records:
            rows.append(
                {
                    "rank": None if entry.value is None else bisect_left(losses, entry.loss) + 1,
                    "run": run_document(records[entry.run.seq]),
                    "value": entry.value,
                    "tied_with_best": tied,
                    "p_value": p_value,
                }
            )
    return {
        "fingerprint": entries[0].run.fingerprint,
        "n": entries[0].run.n,
        "entry_count": len(entries),
        "entries": rows,
    }


def _overall(boards: Sequence[list[Entry]]) -> list[Document]:
    """A name's win rate is the share of rivals that it beats on a board, a tie counting half."""
    records: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for entries in boards:
        scored = [entry for entry in entries if entry.value is not None]
        losses = [entry.loss for entry in scored]
        for entry in scored if len(scored) > 1 else ():
            rank = (bisect_left(losses, entry.loss) + bisect_right(losses, entry.loss) + 1) / 2
            records[entry.name].append((rank, (len(scored) - rank) / (len(scored) - 1)))
    overall: list[Document] = [
        {
            "name": name,
            "boards": len(of),
            "mean_rank": fmean(r for r, _ in of),
            "win_rate": fmean(w for _, w in of),
        }
        for name, of in records.items()
    ]
    return sorted(overall, key=lambda row: (-row["win_rate"], row["mean_rank"], row["name"]))
