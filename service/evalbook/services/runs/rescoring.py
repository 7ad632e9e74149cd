"""Brings stored metrics up to date after a metric has been added, redefined or deleted."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from evalbook import concurrency
from evalbook.concurrency import admitted
from evalbook.domain.run import Run, RunSums, Scores
from evalbook.errors import Damaged, NotFound, Unavailable, quoted
from evalbook.metrics import registry
from evalbook.metrics.registry import Catalogue, Metric
from evalbook.services import definitions, references
from evalbook.services.caller import Caller
from evalbook.services.inspect.scores import StoredScores, stored_scores, sums_key, unscored
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import jobs, names, runs, scores
from evalbook.store.database import Database

RESCORE = "rescore"  # The kind of job. Its subject is a project.
NOT_YET = "the metric is new or has changed, and this run is still to be scored"

_WAIT_SECONDS = 20
_STRETCH_SECONDS = 1


def current(caller: Caller, run: Run) -> Run:
    """The run, scored again first if it has to be. One run need not wait for its project's job."""
    database = caller.database
    if scores.DAMAGED in run.scores.undefined.values():
        run = _scored_if_whole(database, run)
    if run.scored_with in (None, definitions.signature(caller.metrics_of(run.project))):
        return run
    # The run may be ahead of the definitions that this request began with, and must not be set back.
    scored = _brought_up(database, run, definitions.latest(database, run.project))
    # A full disk must not fail a read.
    with suppress(Unavailable), database.write(durable=False) as session:
        scores.replace(session, [(run, scored)])
    return scored


def without_outdated(caller: Caller, found: Sequence[Run]) -> list[Run]:
    """For lists, which wait for no scoring: a value that is yet to come is null, with that reason."""
    shown, behind = [], set()
    defined = {project: caller.metrics_of(project) for project in {run.project for run in found}}
    signatures = {project: definitions.signature(catalogue) for project, catalogue in defined.items()}
    for run in found:
        catalogue = defined[run.project]
        if run.scored_with not in (None, signatures[run.project]):
            behind.add(run.project)
            waiting = unscored((metric.name for metric in _lacking(run, catalogue)), NOT_YET)
            shown.append(replace(run, scores=_merged(run, waiting, catalogue)))
        else:
            shown.append(run)
    for project in behind:
        with suppress(Unavailable):
            _request(caller.database, project)
    return shown


def rescore(database: Database, run: Run) -> None:
    """Computes every stored metric anew, and indexes the run again."""
    catalogue = definitions.latest(database, run.project)
    fresh = _score(database, run, catalogue)
    with database.write(durable=False) as session:
        latest = references.still_there(runs.locked(session, run.seq))
        if (latest.revision, latest.content) == (run.revision, run.content):
            runs.save(session, _with_scores(latest, fresh, catalogue))


def catch_up(database: Database, project: str) -> bool:
    """Scores some of a project's outdated runs, and stores them together. True if there were none."""
    catalogue = definitions.latest(database, project)
    with database.read() as connection:
        stale = runs.by_seqs(connection, scores.stale(connection, project, definitions.signature(catalogue)))
    deadline = time.monotonic() + _STRETCH_SECONDS
    changes = []
    for run in stale:
        with suppress(NotFound):
            changes.append((run, _brought_up(database, run, catalogue)))
        if time.monotonic() > deadline:
            break
    if changes:
        with database.write(durable=False) as session:
            scores.replace(session, changes)
    return not stale


def request_everywhere(database: Database) -> None:
    """For the start of a server, so that old runs have followed before anyone searches."""
    with database.read() as connection:
        projects = names.every_project(connection)
    for project in projects:
        signature = definitions.signature(definitions.latest(database, project))
        with database.read() as connection:
            stale = scores.stale(connection, project, signature)
        if stale:
            _request(database, project)


def wait_until_current(caller: Caller, used: Sequence[Metric]) -> None:
    """Before a search, so that no run is found or ranked by an old definition.

    Of the project's own metrics, it waits only for those that the search has `used`.
    """
    database, project = caller.database, caller.project
    deadline = time.monotonic() + _WAIT_SECONDS
    while _is_behind(caller, used):
        _request(database, project)
        # If a metric has been redefined meanwhile, the values that this waits for will never come.
        stamps = set(map(definitions.stamp, definitions.latest(database, project).own))
        if time.monotonic() > deadline or not stamps.issuperset(map(definitions.stamp, used)):
            raise _being_scored(project)
        with concurrency.waiting():
            time.sleep(0.05)


def refuse_if_overtaken(caller: Caller, used: Sequence[Metric]) -> None:
    """After a search, during which runs may have been scored under another definition."""
    if used and _is_behind(caller, used):
        raise _being_scored(caller.project)


def _scored_if_whole(database: Database, run: Run) -> Run:
    """The server is not told when an object is restored."""
    catalogue, scored = definitions.latest(database, run.project), run
    with suppress(Unavailable):
        fresh = _score(database, run, catalogue)
        if scores.DAMAGED not in fresh.scores.undefined.values():
            scored = _with_scores(run, fresh, catalogue)
            with database.write(durable=False) as session:
                scores.replace(session, [(run, scored)])
    return scored


def _brought_up(database: Database, run: Run, catalogue: Catalogue) -> Run:
    """Computes only the metrics that have changed."""
    if (run.scored_with or "").split(" ")[0] != registry.signature():
        return _with_scores(run, _score(database, run, catalogue), catalogue)
    lacking = _lacking(run, catalogue)
    added, sums = _score(database, run, catalogue, only=lacking) if lacking else (Scores({}, {}), RunSums())
    with database.read() as connection:
        stored = scores.sums(connection, [run.seq]).get(run.seq, RunSums())
    keys = {*map(sums_key, [*catalogue.values(), *registry.coverages(run.roles.levels)])}
    means = {key: each for key, each in (stored.means | sums.means).items() if key in keys}
    daily = stored.daily or sums.daily
    if daily:
        by_day = daily.means | (sums.daily.means if sums.daily else {})
        daily = replace(daily, means={key: each for key, each in by_day.items() if key in keys})
    sums = replace(sums if sums.means else stored, means=means, daily=daily)
    return _with_scores(run, StoredScores(_merged(run, added, catalogue), sums), catalogue)


def _with_scores(run: Run, fresh: StoredScores, catalogue: Catalogue) -> Run:
    return replace(run, scores=fresh.scores, sums=fresh.sums, scored_with=definitions.signature(catalogue))


def _score(database: Database, run: Run, catalogue: Catalogue, only: Sequence[Metric] = ()) -> StoredScores:
    try:
        with admitted(run.n):
            return stored_scores(StoredColumns(database, run), catalogue, only)
    except Damaged:
        # One damaged run must not stop every search of its project.
        wanted = only or catalogue.available(quantiles=False, stored_only=True)
        return StoredScores(unscored((metric.name for metric in wanted), scores.DAMAGED), RunSums())


def _own(run: Run, catalogue: Catalogue) -> list[Metric]:
    return [metric for metric in catalogue.own if run.roles.quantiles or not metric.of_quantiles]


def _lacking(run: Run, catalogue: Catalogue) -> list[Metric]:
    return [
        metric for metric in _own(run, catalogue) if definitions.stamp(metric) not in (run.scored_with or "")
    ]


def _merged(run: Run, new: Scores, catalogue: Catalogue) -> Scores:
    """The run's scores with the new in their place, and without those of deleted metrics."""
    old, own_names = run.scores, [metric.name for metric in _own(run, catalogue)]
    built_in = [name for name in old.metrics if registry.is_built_in(name)]
    sources = {name: new if name in new.metrics else old for name in (*built_in, *own_names)}
    return Scores(
        {name: source.metrics.get(name) for name, source in sources.items()},
        {name: source.undefined[name] for name, source in sources.items() if name in source.undefined},
    )


def _is_behind(caller: Caller, used: Sequence[Metric]) -> bool:
    project = caller.project
    signature = definitions.signature(caller.metrics_of(project))
    with caller.database.read() as connection:
        if used and scores.lack_stamps(connection, project, signature, [*map(definitions.stamp, used)]):
            return True
        return scores.lack_built_ins(connection, project, registry.signature())


def _being_scored(project: str) -> Unavailable:
    return Unavailable(
        "rescoring",
        f"The runs of project {quoted(project)} are being scored again, because a metric has changed."
        " Try again shortly.",
    )


def _request(database: Database, project: str) -> None:
    with database.read() as connection:
        if jobs.is_requested(connection, RESCORE, project):
            return
    with database.write(durable=False) as session:
        jobs.request(session, RESCORE, project)
    database.jobs_waiting.set()
