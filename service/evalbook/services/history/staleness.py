"""Whether a model has fallen silent. This goes by when data arrived, so a backfill is not stale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise
from typing import Literal, NamedTuple

from evalbook import times
from evalbook.domain.digests import digest
from evalbook.domain.models import Silence
from evalbook.domain.run import DailySums
from evalbook.services import daily_sums, recent
from evalbook.services.caller import Caller
from evalbook.store import arrivals, changes, names, pruned, runs
from evalbook.store.arrivals import Logged

StaleAfter = int | Literal["never"] | None  # Microseconds. None goes by the model's own rhythm.

_DAY = 86_400 * 10**6
_GAPS, _FEWEST_GAPS = 12, 4
_BYTES_PER_RUN = 400


@dataclass(frozen=True)
class Feed:
    """When rows, or actuals, last arrived, and the silence that is allowed by default."""

    last: int | None = None
    allowed: int | None = None


@dataclass(frozen=True)
class Arrivals:
    """Of one name and split. Nothing here depends on the clock."""

    rows: Feed = Feed()
    actuals: Feed = Feed()
    waiting_since: int | None = None  # When the first run that still has pending rows arrived.
    resumed_at: int = 0  # A model cannot log while it is being moved, so its silence counts from its import.

    def silences(self, stale_after: StaleAfter = None) -> list[Silence]:
        """Why it is stale now. The list is empty if it is not."""
        return self.silences_at(times.now(), stale_after)

    def silences_at(self, moment: int, stale_after: StaleAfter = None) -> list[Silence]:
        return [each for each in self._allowances(stale_after) if moment > self._due(each)]

    def next_stale_at(self, stale_after: StaleAfter = None) -> int | None:
        """When it gets a further reason, unless data arrives first."""
        moments = (self._due(each) for each in self._allowances(stale_after))
        return min((moment for moment in moments if moment >= times.now()), default=None)

    def _due(self, silence: Silence) -> int:
        # No actual was due while no row was pending, as when a feed resumes after a pause.
        waiting_since = self.waiting_since if silence.kind == "no_actuals" else None
        return max(silence.since, self.resumed_at, waiting_since or 0) + silence.allowed

    def _allowances(self, stale_after: StaleAfter) -> list[Silence]:
        if stale_after == "never":
            return []
        found = []
        if self.rows.last and (allowed := stale_after or self.rows.allowed):
            found.append(Silence("no_rows", self.rows.last, allowed))
        if self.waiting_since and (allowed := stale_after or self.actuals.allowed):
            found.append(Silence("no_actuals", self.actuals.last or self.waiting_since, allowed))
        return found


class _Reach(NamedTuple):
    """The last day of a run's rows, which is None if they have no times."""

    day: date | None
    has_clock: bool

    @classmethod
    def of(cls, daily: DailySums) -> "_Reach":
        return cls(max(filter(None, daily.days), default=None), daily.has_clock)


def silences(caller: Caller, name: str, split: str | None, stale_after: StaleAfter = None) -> list[Silence]:
    """Why a name and split is stale, if it is."""
    return of_name(caller, name).get(split, Arrivals()).silences(stale_after)


def of_name(caller: Caller, name: str) -> dict[str | None, Arrivals]:
    """By split, within the caller's dataset. A worker reads only the runs that are new to it."""
    database, key = caller.database, digest(["arrivals", caller.project, caller.dataset, name])
    found: dict[str | None, Arrivals]
    old_mark, found, reaches = recent.recall(database, key) or (None, {}, {})
    with database.read() as connection:
        mark = changes.name_mark(connection, caller.project, name)
        if mark == old_mark:
            return found
        live = arrivals.logged(connection, caller.project, name)
        posted = arrivals.posted(connection, caller.project, name)
        resumed_at = names.resumed_at(connection, caller.project, name) or 0
        gone = pruned.totals(connection, caller.project, name)
    reaches = reaches | _reaches(caller, [run for run in live if run.content not in reaches])
    every = [(run, reaches[run.content]) for run in live if run.content in reaches]
    for each in gone:
        labels, n = each.labels, sum(each.daily.n)
        about = labels.split, labels.dataset, each.fingerprint, each.created_at, labels.evaluated_at
        every.append((Logged(0, "", n, 0, n, *about), _Reach.of(each.daily)))
    every = [each for each in every if caller.dataset in (None, each[0].dataset or "")]
    every.sort(key=lambda each: each[0].created_at)
    found = {
        split: replace(
            _arrivals([each for each in every if each[0].split == split], posted), resumed_at=resumed_at
        )
        for split in {run.split for run, _ in every}
    }
    recent.keep(database, key, (mark, found, reaches), _BYTES_PER_RUN * len(reaches))
    return found


def _reaches(caller: Caller, logged: Sequence[Logged]) -> dict[str, _Reach]:
    """By content."""
    found = daily_sums.stored(caller, logged, [])
    if lacking := [run.seq for run in logged if run.seq not in found]:
        with caller.database.read() as connection:
            whole = runs.by_seqs(connection, lacking)
        found |= daily_sums.of_runs(caller, whole, [])
    return {run.content: _Reach.of(found[run.seq]) for run in logged if run.seq in found}


def _arrivals(line: Sequence[tuple[Logged, _Reach]], posted: Sequence[tuple[int, int]]) -> Arrivals:
    """`line` is in order of arrival."""
    rows, repeats = [], []
    newest, last_days, test_sets = date.min, set(), set()
    for run, reach in line:
        day, is_repeat = reach.day or times.day(run.evaluated_at), run.fingerprint in test_sets
        # Within a day, other rows are taken to be later ones, unless all they have is that date.
        moves_on = day not in last_days or reach.day is None or (reach.has_clock and not is_repeat)
        if day >= newest and moves_on:
            rows.append(run.created_at)
            repeats.append(is_repeat and reach.day is None and not run.pending)
        # A forecast, or one mistaken date, must not make all the rows that follow look old.
        newest = max(newest, min(day, times.day(run.created_at)))
        last_days.add(day)
        test_sets.add(run.fingerprint)
    created = {run.seq: run.created_at for run, _ in line}
    actuals = [run.created_at for run, _ in line if run.n_as_logged]
    actuals += [max(at, created[seq]) for seq, at in posted if seq in created]
    waiting_since = next((run.created_at for run, _ in line if run.pending), None)
    # Experiments on a fixed test set have no rhythm to keep.
    is_experiment = 2 * sum(repeats[-_GAPS:]) >= len(repeats[-_GAPS:])
    return Arrivals(Feed(rows[-1]) if is_experiment else _feed(rows), _feed(actuals), waiting_since)


def _feed(moments: Sequence[int]) -> Feed:
    days = sorted({moment // _DAY for moment in moments})
    gaps = [later - earlier for earlier, later in pairwise(days[-_GAPS - 1 :])]
    return Feed(max(moments, default=None), 2 * max(gaps) * _DAY if len(gaps) >= _FEWEST_GAPS else None)
