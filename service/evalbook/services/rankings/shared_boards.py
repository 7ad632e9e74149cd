"""Boards for each dataset and split, on the rows that all their entries have, and boards of models."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from evalbook.domain.questions import Entries, Ranking
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.compare import sets
from evalbook.services.compare.sharing import SharedRows
from evalbook.services.models import table
from evalbook.services.rankings import draft_boards
from evalbook.services.rankings.draft_boards import DraftBoard, DraftEntry
from evalbook.services.rankings.ranking import (
    QuantileLevels,
    check_average_by,
    is_training,
    levels_of,
    loss_of,
)
from evalbook.services.runs.search import searching
from evalbook.store import runs
from evalbook.store.search import standings
from evalbook.store.search.standings import GroupedRun

_Place = tuple[str | None, str | None]  # A dataset and a split.


def on_shared_rows(
    caller: Caller, ranking: Ranking, entries: Entries, group_by: Sequence[str]
) -> list[DraftBoard]:
    drafts = [ranked(caller, each, ranking) for each in _unranked(caller, ranking, entries, group_by)]
    return _checked(caller, drafts, ranking)


def _checked(caller: Caller, drafts: list[DraftBoard], ranking: Ranking) -> list[DraftBoard]:
    scored = [each for draft in drafts if draft.n for each in draft.entries]
    if scored and all(each.value is None for each in scored):
        check_average_by(caller, scored[0].run.seq, ranking)
    return draft_boards.in_order(drafts)


def of_models(caller: Caller, ranking: Ranking) -> list[DraftBoard]:
    """Models share a board only if they have the same rows."""
    drafts = []
    for draft in _unranked(caller, ranking, "models", ()):
        boards: list[list[DraftEntry]] = []
        for each in draft.entries:
            for board in boards:
                if not any(SharedRows(caller, [board[0].side, each.side]).overlap.lost):
                    board.append(each)
                    break
            else:
                boards.append([each])
        drafts += [ranked(caller, replace(draft, entries=board), ranking) for board in boards]
    return _checked(caller, drafts, ranking)


def ranked(caller: Caller, draft: DraftBoard, ranking: Ranking) -> DraftBoard:
    """The board with each entry's value on the rows that all its entries have, best first."""
    shared = SharedRows(caller, [each.side for each in draft.entries])
    overlap, entries = shared.overlap, []
    draft = replace(
        draft, shared=shared, entries=[replace(each, place=at) for at, each in enumerate(draft.entries)]
    )
    for each in draft.entries:
        value = sets.value_of(caller, draft.rows_of(caller, ranking, each), ranking) if overlap.n else None
        loss = loss_of(value, draft.levels, caller.metrics[ranking.metric])
        entries.append(replace(each, value=value, loss=loss))
    entries.sort(key=draft_boards.best_first)
    return replace(draft, fingerprint=shared.name, n=overlap.n, entries=entries)


def _unranked(
    caller: Caller, ranking: Ranking, entries: Entries, group_by: Sequence[str]
) -> list[DraftBoard]:
    found = _groups(caller, ranking, group_by) if group_by else _names(caller, ranking, entries)
    drafts = []
    for (_, split), own in found.items():
        # Values at other levels are not comparable. An entry with no quantiles goes where most others are.
        levels = levels_of(caller, [each.run for each in own], ranking)
        counts = Counter(filter(None, levels))
        by_levels: dict[QuantileLevels, list[DraftEntry]] = defaultdict(list)
        for each, at in zip(own, levels, strict=True):
            by_levels[at or max(counts, key=counts.__getitem__, default=())].append(each)
        drafts += [DraftBoard("", is_training(split), at, 0, entries=its) for at, its in by_levels.items()]
    return drafts


def _names(caller: Caller, ranking: Ranking, entries: Entries) -> dict[_Place, list[DraftEntry]]:
    with searching(caller, ranking.where, [ranking.metric]) as (fields, tests):
        every = standings.every(fields, tests, ranking.metric)
        whole = runs.by_seqs(fields.connection, [run.seq for run in every]) if entries == "models" else []
    versions = defaultdict(list)
    for version in sorted(whole, key=lambda run: run.version):
        versions[version.labels.dataset, version.labels.split, version.name].append(version)
    every = sorted((run for run in every if run.n), key=lambda run: (run.name, run.version))
    latest = {(run.dataset, run.split, run.name): run for run in every}
    found = defaultdict(list)
    for run in every if entries == "all" else latest.values():
        each = DraftEntry(run.name, run, [run], None, 0, latest[run.dataset, run.split, run.name] is run)
        if entries == "models":
            chosen = versions[run.dataset, run.split, run.name]
            model = table.of_runs(caller, chosen, references.id_of_all(chosen[-1], True))
            each.side, each.pending, each.cache.run = [model], model.pending, model
        if each.side[0].n:
            found[run.dataset, run.split].append(each)
    return found


def _groups(caller: Caller, ranking: Ranking, group_by: Sequence[str]) -> dict[_Place, list[DraftEntry]]:
    found = defaultdict(list)
    for draft in draft_boards.of_groups(caller, ranking, group_by):
        for each in draft.entries:
            members = cast(Sequence[GroupedRun], each.side)
            for dataset in dict.fromkeys(run.dataset for run in members):
                own, side = each, [run for run in members if run.dataset == dataset]
                if len(side) < len(members):
                    metric = caller.metrics[ranking.metric]
                    best = min(side, key=lambda run: loss_of(run.value, draft.levels, metric))
                    pending = sum(run.pending for run in side)
                    own = DraftEntry(each.name, best, side, None, 0, key=each.key, pending=pending)
                    own.waiting = [run for run in each.waiting if run.dataset == dataset]
                found[dataset, each.run.split].append(own)
    return found
