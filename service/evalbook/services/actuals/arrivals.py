"""What happens when a run joins or leaves a dataset: it takes the actuals that were posted before."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache

from sqlalchemy.orm import Session

from evalbook.domain.run import Run
from evalbook.errors import Invalid
from evalbook.pair_queries import zones
from evalbook.pair_queries.columns import Columns
from evalbook.services.actuals import index, matching, reading
from evalbook.services.actuals.matching import Posted
from evalbook.services.actuals.revising import Replayed, Reviser, Step, replay
from evalbook.store import posts, revisions, runs
from evalbook.store.database import Database
from evalbook.store.posts import Dataset, StoredPost
from evalbook.wording import counted


def dataset_of(run: Run) -> Dataset | None:
    """None for a run that no post can reach."""
    return Dataset(run.project, run.labels.dataset) if run.labels.dataset and run.has_ids else None


def require_dataset(run: Run) -> None:
    if not run.labels.dataset:
        raise Invalid(
            "missing_dataset",
            "A run that waits for its actuals gets them from its dataset. Give it a `dataset`.",
        )


def transaction(database: Database, run: Run) -> AbstractContextManager[Session]:
    """Keeps posts to the run's dataset waiting. Runs that bring their actuals do not wait for each other."""
    return posts.transaction(database, dataset_of(run), shared=not run.pending)


def hold(session: Session, run: Run) -> None:
    """Takes the same lock within a transaction."""
    if dataset := dataset_of(run):
        posts.lock(session, dataset, shared=not run.pending)


def take_actuals(session: Session, run: Run, *, is_new: bool, imported: bool = False) -> list[str]:
    """For a finished run whose dataset is held. Gives the notes for its sender.

    An imported run takes what it had, even if its times would be refused today.
    """
    dataset = dataset_of(run)
    if dataset is None:
        return []
    if not run.pending and not posts.has_corrections(session, dataset):
        return []
    found = posts.by_ids(session, index.enter_run(session, dataset, run))
    found = [each for each in found if run.pending or each.post.counts.changed]
    if run.pending and not found and not imported:
        _check_zones_of_latest(session, dataset, run)
    return take(session, run, found, is_new=is_new, imported=imported) if found else []


def take(
    session: Session, run: Run, found: Sequence[StoredPost], *, is_new: bool, imported: bool
) -> list[str]:
    columns = reading.of_run(session, run)
    # Most runs come with the corrected values, and need not be held against every other run.
    if not run.pending:
        trial = replay(columns, _steps(session, run, columns, found))
        if not trial.was_superseded:
            return _conflicts(trial)
    notes: list[str] = []
    steps = _steps(session, run, columns, found)
    result = replay(columns, _unambiguous(session, steps if imported else _with_like_zones(steps), notes))
    if result.changes:
        Reviser(session).revise(run, columns, result.actuals, is_new=is_new)
    if result.corrected:
        notes.append(
            f"Replaced {counted(result.corrected, 'superseded actual')} with the dataset's corrected values."
            " To keep a run's own values, log it on another dataset."
        )
    return notes + _conflicts(result)


def _conflicts(result: Replayed) -> list[str]:
    if not result.conflicting:
        return []
    return [
        f"Kept {counted(result.conflicting, 'actual')} of the run's own, where the dataset's corrections have"
        " other values. Runs with different actuals cannot be compared. If the dataset is right, log the run"
        " again with its values."
    ]


def leave(session: Session, run: Run, dataset: Dataset) -> None:
    """For a run that moves. The actuals that it has are its own from now on, so no undo reaches it."""
    if run.revision > 1 or posts.of_run(session, run.seq):
        revisions.keep(session, run, reading.of_run(session, run).layout, revisions.AS_LOGGED)
    posts.unlink(session, run.seq)
    index.forget_run(session, dataset, run.seq)


def _steps(session: Session, run: Run, columns: Columns, found: Sequence[StoredPost]) -> Iterator[Step]:
    """Each of these posts that has actuals for the run, with the rows that they are for."""
    for stored in found:
        if matching.is_for(stored.post, run.labels.split):
            posted = Posted(stored.post, reading.of_post(session, stored))
            if match := posted.match(run, columns):
                yield posted, match


def _with_like_zones(steps: Iterator[Step]) -> Iterator[Step]:
    for posted, match in steps:
        matching.check_zones(posted.post, posted.columns, match.columns)
        yield posted, match


def _check_zones_of_latest(session: Session, dataset: Dataset, run: Run) -> None:
    """Times that are hours apart may match no row at all, and would then wait for good."""
    post = posts.latest(session, dataset)
    if post is None or not matching.is_for(post, run.labels.split):
        return
    columns = reading.of_run(session, run)
    has_times = any(zones.zoning(columns, name) for name in reading.key_columns(columns, post.on) or ())
    if has_times and (stored := posts.by_id(session, post.id or "")):
        matching.check_zones(post, reading.of_post(session, stored), columns)


def _unambiguous(session: Session, candidates: Iterator[Step], notes: list[str]) -> Iterator[Step]:
    """Passes over a post whose ids meant other rows to the runs that it has reached."""

    @cache
    def of_seq(seq: int, on: tuple[str, ...]) -> tuple[str, tuple[Run, Columns]] | None:
        if other := runs.by_seq(session, seq):
            columns = reading.of_run(session, other)
            return matching.meaning_of_ids(other, columns, on), (other, columns)
        return None

    for posted, match in candidates:
        reached = (of_seq(seq, tuple(posted.post.on)) for seq in posts.reached(session, posted.post))
        # One run stands for all whose ids mean the same.
        others = dict(reversed(list(filter(None, reached))))
        theirs = [posted.match(*other) for other in reversed(others.values())]
        if problem := matching.ambiguity(posted, [*filter(None, theirs), match]):
            if not notes:
                notes.append(f"The run did not take the actuals of post {posted.post.id}. {problem.detail}")
            continue
        posts.link(session, [match.run.seq], posted.post)
        yield posted, match
