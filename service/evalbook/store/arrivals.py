"""When a name's runs and their actuals reached the store."""

from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from evalbook.store.database import Reader
from evalbook.store.models import PostRow, Revision, Run, RunPost


class Logged(NamedTuple):
    seq: int
    content: str
    n: int
    pending: int
    n_as_logged: int
    split: str | None
    dataset: str | None
    fingerprint: str | None
    created_at: int
    evaluated_at: int


_FINISHED = (Run.project == bindparam("project"), Run.name == bindparam("name"), Run.status == "finished")
_LOGGED = (
    select(Run.seq, Run.content, Run.n, Run.pending, func.coalesce(Revision.n, Run.n), Run.split, Run.dataset)
    .add_columns(Run.fingerprint, Run.created_at, Run.evaluated_at)
    .outerjoin(Revision, (Revision.run_seq == Run.seq) & (Revision.revision == 1))
    .where(*_FINISHED)
)
_POSTED = select(Run.seq, PostRow.created_at).join_from(Run, RunPost).join(PostRow).where(*_FINISHED)


def logged(reader: Reader, project: str, name: str) -> list[Logged]:
    return [*map(Logged._make, reader.execute(_LOGGED, {"project": project, "name": name}).all())]


def posted(reader: Reader, project: str, name: str) -> list[tuple[int, int]]:
    """The seq of a run and the time of a post, for each post that has reached a run."""
    return [(seq, at) for seq, at in reader.execute(_POSTED, {"project": project, "name": name}).all()]
