"""Finds the run, or the set of runs, that a side of a comparison or a gate means."""

from evalbook.domain.comparison import RunSet, Side, runs_of
from evalbook.domain.questions import RunSearch, Wanted
from evalbook.domain.test_sets import identify
from evalbook.errors import Conflict, NotFound, listed, quoted
from evalbook.protocol import limits
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.compare import sets
from evalbook.services.runs import rescoring, search
from evalbook.store import runs
from evalbook.store.search import paging


def find(caller: Caller, wanted: Wanted) -> Side:
    return _search(caller, wanted) if isinstance(wanted, RunSearch) else references.to_judge(caller, wanted)


def find_both(caller: Caller, wanted_a: Wanted, wanted_b: Wanted) -> tuple[Side, Side]:
    a, b = find(caller, wanted_a), find(caller, wanted_b)
    of_a = {run.seq for run in runs_of(a)}
    twice = next((run for run in runs_of(b) if run.seq in of_a), None)
    if twice and (isinstance(a, RunSet) or isinstance(b, RunSet)):
        raise Conflict(
            "run_on_both_sides",
            f"{quoted(twice.reference)} is on both sides. Narrow a search to leave it out.",
        )
    return a, b


def current(caller: Caller, side: Side) -> Side:
    """With its stored metrics up to date, to be shown."""
    return side if isinstance(side, RunSet) else rescoring.current(caller, side)


def _search(caller: Caller, wanted: RunSearch) -> RunSet:
    with search.searching(caller, wanted.where, ()) as (fields, tests):
        seqs, _ = paging.page(
            fields, [*tests, runs.FINISHED], [("created_at", False)], limits.SET_RUNS.most + 1, None
        )
        limits.SET_RUNS.enforce(len(seqs), "runs in a set", "Narrow the search.")
        found = [run for run in runs.by_seqs(fields.connection, seqs) if run.project == caller.project]
    found = rescoring.without_outdated(caller, found)
    if not found:
        raise NotFound(
            "run_not_found",
            f"No finished run matches {quoted(wanted.where)} in project {quoted(caller.project)}. Try the"
            " search on /runs.",
        )
    splits = sorted({run.labels.split or "" for run in found})
    if len(splits) > 1:
        raise Conflict(
            "mixed_splits",
            f"The runs that match {quoted(wanted.where)} are on the splits {listed(splits)}. Choose one, as"
            f" in split={next(filter(None, splits))}.",
        )
    scored = [run for run in found if run.n] or found[:1]
    sets.refuse_checkpoints(scored)
    return RunSet(wanted.where, scored, len(set(identify(scored))), sum(run.pending for run in found))
