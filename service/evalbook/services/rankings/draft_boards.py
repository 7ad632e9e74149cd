"""The boards of a leaderboard before any test: which runs, or groups of runs, are on each, best first."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from evalbook.domain import test_sets
from evalbook.domain.comparison import QuickTest
from evalbook.domain.digests import digest
from evalbook.domain.questions import Ranking
from evalbook.domain.run import Run
from evalbook.errors import Conflict, quoted
from evalbook.expressions import grammar
from evalbook.services.caller import Caller
from evalbook.services.compare.sets import Members, RunsByTestSet, by_test_set, refuse_checkpoints
from evalbook.services.compare.sharing import SharedRows
from evalbook.services.rankings import summed
from evalbook.services.rankings.groups import RunGroup, run_groups
from evalbook.services.rankings.ranking import (
    QuantileLevels,
    by_name,
    is_training,
    levels_of,
    loss_of,
    values_of,
)
from evalbook.services.runs.folding import MANY_TEST_SETS
from evalbook.services.runs.search import searching
from evalbook.store import runs
from evalbook.store.search import standings
from evalbook.store.search.filters import SearchFields
from evalbook.store.search.plans import Test
from evalbook.store.search.standings import GroupedRun, Standing

# For a metric that is not stored, the pairs of so many older versions are read in search of better ones.
_OLDER_TO_COMPUTE = 2000


@dataclass(slots=True)
class EntryCache:
    """What a board has read about a run. A worker keeps it until a run of that name changes."""

    run: Run | None = None
    test: tuple[str, QuickTest] | None = None  # The content of the board's best run, and the test against it.


@dataclass(slots=True)
class DraftEntry:
    """A run, a set of runs with its best one as `run`, or a model's table with its newest."""

    name: str
    run: Standing | GroupedRun
    side: Sequence[Standing | GroupedRun | Run]
    value: float | None
    loss: float
    is_latest: bool = True
    key: Any = None
    pending: int = 0  # Of a set.
    better: tuple[Standing, float] | None = None  # The older version that beats it, and its value.
    cache: EntryCache = field(default_factory=EntryCache)
    place: int = 0  # Among the sides of its board's `shared`.
    waiting: Sequence[GroupedRun] = ()  # A group's runs that have no actuals at all, with `sum_by`.

    @property
    def all_runs(self) -> Members:
        return [*self.side, *self.waiting]


@dataclass
class DraftBoard:
    """The entries of one board, best first, before they are tested."""

    fingerprint: str
    training: bool
    levels: QuantileLevels
    n: int
    test_sets: int = 1
    entries: list[DraftEntry] = field(default_factory=list)
    pinned: dict[str, DraftEntry] = field(default_factory=dict)
    shared: SharedRows | None = None  # If it is on the rows that all its entries have.
    earlier_boards: int = 0
    is_earlier: bool = False

    def rows_of(self, caller: Caller, ranking: Ranking, *entries: DraftEntry) -> RunsByTestSet:
        """What one entry is scored on, or two are tested on."""
        if self.shared:
            matched, awaited = self.shared.of(*(each.place for each in entries)), self.entries
        else:
            matched, awaited = RunsByTestSet(by_test_set(*(each.side for each in entries))), [*entries]
        return summed.awaiting(caller, matched, ranking, [each.all_runs for each in awaited])


_Place = tuple[str, bool, QuantileLevels]  # A test set, whether it is training data, and the quantile levels.


def of_runs(caller: Caller, ranking: Ranking, every_run: bool) -> list[DraftBoard]:
    """A board for each test set, with each name's latest version or with every run."""
    metric = caller.metrics[ranking.metric]
    stored = metric.stored and not ranking.aggregation
    rows = _read_runs(caller, ranking, only_latest_and_best=stored and not (every_run or metric.of_quantiles))
    found, caches = [run for run, _, _ in rows], {run.seq: cache for run, _, cache in rows}
    pinned = _pinned_runs(caller, ranking)
    levels = [*(at for _, at, _ in rows), *levels_of(caller, list(pinned.values()), ranking)]
    places = _places([*found, *pinned.values()], levels)
    found.sort(key=lambda run: run.version)
    latest = {(places[run.seq], run.name): run for run in found}
    older = [run for run in found if latest[places[run.seq], run.name] is not run]
    if not (stored or every_run):
        older = sorted(older, key=lambda run: run.seq)[-_OLDER_TO_COMPUTE:]
    scored = [*latest.values(), *older, *pinned.values()]
    values = dict(zip((run.seq for run in scored), values_of(caller, scored, ranking), strict=True))

    def drafted(run: Standing, is_latest: bool = True) -> DraftEntry:
        value = values[run.seq]
        loss, cache = loss_of(value, places[run.seq][2], metric), caches.get(run.seq) or EntryCache()
        return DraftEntry(run.name, run, [run], value, loss, is_latest, cache=cache)

    drafts = {
        place: DraftBoard(*place, n) for place, n in {at: run.n for (at, _), run in latest.items()}.items()
    }
    entered = {spot: drafted(run) for spot, run in latest.items()}
    for (place, _), each in entered.items():
        drafts[place].entries.append(each)
    to_beat = {spot: each.loss for spot, each in entered.items()}
    for run in older:
        spot, value = (places[run.seq], run.name), values[run.seq]
        if every_run:
            drafts[places[run.seq]].entries.append(drafted(run, is_latest=False))
        elif value is not None and (loss := loss_of(value, spot[0][2], metric)) < to_beat[spot]:
            to_beat[spot], entered[spot].better = loss, (run, value)
    for alias, run in pinned.items():
        if places[run.seq] in drafts:
            drafts[places[run.seq]].pinned[alias] = drafted(run)
    return in_order(list(drafts.values()))


def _read_runs(
    caller: Caller, ranking: Ranking, *, only_latest_and_best: bool
) -> list[tuple[Standing, QuantileLevels, EntryCache]]:
    metric = caller.metrics[ranking.metric]

    def read(fields: SearchFields, tests: list[Test]) -> list[Standing]:
        tests = [*tests, standings.HAS_ACTUALS]
        if only_latest_and_best:
            return standings.latest_and_best(fields, tests, metric.name, metric.better)
        return sorted(standings.every(fields, tests, metric.name))

    def prepare(found: list[Standing]) -> dict[str, list[tuple[Standing, QuantileLevels, EntryCache]]]:
        rows = defaultdict(list)
        for run, levels in zip(found, levels_of(caller, found, ranking), strict=True):
            rows[run.name].append((run, levels, EntryCache()))
        return rows

    question = ["board", metric.name, ranking.aggregation, only_latest_and_best]
    return by_name(caller, question, ranking.where, [metric.name], read, prepare)


def _pinned_runs(caller: Caller, ranking: Ranking) -> dict[str, Standing]:
    with searching(caller, None, [ranking.metric]) as (fields, _):
        return standings.pinned(fields, ranking.metric)


def _places(found: Sequence[Standing], levels: Sequence[QuantileLevels]) -> dict[int, _Place]:
    """Each run's board. One that has no split, or no quantiles, goes where the others on its test set are."""
    names = test_sets.identify(found)
    training = {split: is_training(split) for split in {run.split for run in found}}
    kinds = {(name, training[run.split]) for run, name in zip(found, names, strict=True) if run.split}
    counts = Counter((name, at) for name, at in zip(names, levels, strict=True) if at)
    usual_levels = dict(sorted(counts, key=counts.__getitem__))
    places = {}
    for run, name, at in zip(found, names, levels, strict=True):
        trains = training[run.split] if run.split else (name, True) in kinds and (name, False) not in kinds
        places[run.seq] = name, trains, at or usual_levels.get(name, ())
    return places


def of_groups(caller: Caller, ranking: Ranking, group_by: Sequence[str]) -> list[DraftBoard]:
    """A board for each set of test sets, with the groups that `group_by` makes."""
    drafts: dict[Any, DraftBoard] = {}
    sets = [each for each in run_groups(caller, ranking, group_by) if each.n]
    if all(grammar.field_name(name).startswith("params.") for name in group_by):
        _refuse_mixed_models(caller, sets)
    for each in sets:
        _refuse_checkpoints(caller, each)
        if each.scope not in drafts:
            names = sorted(each.test_sets)
            name = names[0] if len(names) == 1 else digest(names)
            drafts[each.scope] = DraftBoard(name, is_training(each.split), each.levels, each.n, len(names))
        title = each.key if isinstance(each.key, str) else orjson.dumps(each.key).decode()
        loss = loss_of(each.pooled, each.levels, caller.metrics[ranking.metric])
        drafted = DraftEntry(
            title, each.best(caller.metrics[ranking.metric]), each.members, each.pooled, loss, key=each.key
        )
        drafted.pending, drafted.waiting = each.pending, each.waiting
        drafts[each.scope].entries.append(drafted)
    _add_pinned(caller, [each for each in drafts.values() if each.test_sets == 1], ranking)
    return in_order(list(drafts.values()))


def _add_pinned(caller: Caller, drafts: Sequence[DraftBoard], ranking: Ranking) -> None:
    """Adds pinned runs to boards of one test set: a run cannot stand beside values pooled over several."""
    pinned = _pinned_runs(caller, ranking)
    if not pinned:
        return
    found: list[Standing | GroupedRun] = [*pinned.values(), *(each.entries[0].run for each in drafts)]
    names, levels = test_sets.identify(found), levels_of(caller, found, ranking)
    values = values_of(caller, found, ranking)
    for index, (alias, run) in enumerate(pinned.items()):
        for draft, name in zip(drafts, names[len(pinned) :], strict=True):
            if (name, draft.levels) == (names[index], levels[index]):
                loss = loss_of(values[index], draft.levels, caller.metrics[ranking.metric])
                draft.pinned[alias] = DraftEntry(run.name, run, [run], values[index], loss)


def _refuse_checkpoints(caller: Caller, each: RunGroup) -> None:
    if len({member.step for member in each.members}) > 1:
        with caller.database.read() as connection:
            found = runs.by_seqs(connection, sorted(member.seq for member in each.members))
        refuse_checkpoints(found)


def _refuse_mixed_models(caller: Caller, sets: Sequence[RunGroup]) -> None:
    """Two models that were swept over one param are not seeds of each other.

    A name that has only one setting is a trial's. Names on different test sets are folds, and names whose
    params differ only in their values are seeds.
    """
    settings = Counter(
        name for name, _ in {(part.name, part.first.key) for each in sets for part in each.parts}
    )
    for parts in (parts for each in sets for parts in each.test_sets.values()):
        names = {part.name for part in parts}
        if len(names) == 1 or all(settings[name] == 1 for name in names):
            continue
        with caller.database.read() as connection:
            found = runs.by_seqs(connection, sorted(run.seq for part in parts for run in part.runs))
        for run in found:
            first = found[0]
            ours, theirs = first.labels.params, run.labels.params
            if run.name != first.name and (ours == theirs or ours.keys() != theirs.keys()):
                raise Conflict(
                    "mixed_models",
                    f"{quoted(first.reference)} and {quoted(run.reference)} share a setting, but are"
                    " different models, not repeats of one. Group by `name` as well, or choose one name.",
                )


def best_first(entry: DraftEntry) -> tuple[float, str, int]:
    return entry.loss, entry.name, -entry.run.seq


def in_order(drafts: list[DraftBoard]) -> list[DraftBoard]:
    """The fullest board first, and of equals the one with the newest run. Training data comes after.

    Of the many boards that daily runs make, all but the newest wait, so that they bury no others.
    """
    for draft in drafts:
        draft.entries.sort(key=best_first)
    drafts = sorted(
        drafts, key=lambda c: (c.training, -len(c.entries), -max(each.run.seq for each in c.entries))
    )
    alike = defaultdict(list)
    for draft in drafts:
        first, names = draft.entries[0].run, frozenset(each.name for each in draft.entries)
        alike[names, first.split, len(names) > 1 and first.dataset].append(draft)
    boards = Counter(
        (each.name, each.run.dataset) for draft in drafts for each in draft.entries if each.is_latest
    )
    for newest, *earlier in alike.values():
        fewest = min(boards[each.name, each.run.dataset] for each in newest.entries)
        if max(fewest, 1 + len(earlier)) >= MANY_TEST_SETS:
            newest.earlier_boards = len(earlier)
            for draft in earlier:
                draft.is_earlier = True
    return sorted(drafts, key=lambda draft: (draft.training, draft.is_earlier))
