"""For an import: a run takes the posts that had reached it in the source, whatever its labels say today."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy.orm import Session

from evalbook.domain.run import Run
from evalbook.errors import Conflict, quoted
from evalbook.services.actuals import arrivals, reading
from evalbook.services.actuals.matching import Posted
from evalbook.services.actuals.revising import Reviser, replay
from evalbook.store import posts, runs
from evalbook.store.posts import StoredPost


def take_actuals(session: Session, run: Run, links: Mapping[str, Any], *, imported: bool) -> list[str]:
    """For a new run whose dataset is held. Without links, it takes the posts that fit it."""
    if "posts" not in links:
        return arrivals.take_actuals(session, run, is_new=True, imported=imported)
    _take_posts(session, run, links["posts"])
    return []


def _take_posts(session: Session, run: Run, ids: Sequence[str]) -> None:
    found = [stored for id in ids if (stored := posts.by_id(session, id)) and _fits(run, stored)]
    if len(found) < len(ids):
        raise Conflict(
            "import_differs",
            f"{quoted(run.name)} had actuals from a post that its dataset lacks here. Import again.",
        )
    if found:
        _take(session, Reviser(session), run, found, is_new=True)


def reach_runs(session: Session, stored: StoredPost, ids: Sequence[str]) -> None:
    """For a new post whose dataset is held. It passes over a run that has left the dataset here."""
    reviser = Reviser(session)
    for seq in sorted({run.seq for id in ids if (run := runs.by_id(session, id)) and _fits(run, stored)}):
        if (run := runs.locked(session, seq)) and _fits(run, stored):
            _take(session, reviser, run, [stored], is_new=False)


def _fits(run: Run, stored: StoredPost) -> bool:
    on_its_dataset = (run.project, run.labels.dataset) == (stored.post.project, stored.post.dataset)
    return on_its_dataset and run.has_ids and run.status == "finished"


def _take(session: Session, reviser: Reviser, run: Run, found: Sequence[StoredPost], *, is_new: bool) -> None:
    columns = reading.of_run(session, run)
    every = (Posted(each.post, reading.of_post(session, each)) for each in found)
    result = replay(columns, ((posted, match) for posted in every if (match := posted.match(run, columns))))
    for each in found:
        posts.link(session, [run.seq], each.post)
    if result.changes:
        reviser.revise(run, columns, result.actuals, is_new=is_new)
