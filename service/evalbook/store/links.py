"""What the store has decided about each run, which an import cannot work out from its labels and pairs."""

from functools import cache, partial

from sqlalchemy import select

from evalbook.domain.links import RunLinks
from evalbook.store import key_sets
from evalbook.store.database import Reader
from evalbook.store.models import KeySet, PostRow, Run, RunPost


def page(reader: Reader, project: str, after: int, limit: int) -> dict[int, RunLinks]:
    """The project's finished runs after this `seq`, by theirs."""
    runs = select(Run.seq, Run.id, Run.replaces, Run.waited, KeySet.digest, KeySet.same_as)
    runs = runs.outerjoin(KeySet, KeySet.digest == Run.key_set).order_by(Run.seq).limit(limit)
    rows = reader.execute(runs.where(Run.project == project, Run.status == "finished", Run.seq > after)).all()
    found = {row.seq: RunLinks(row.id, replace=row.replaces, waited=row.waited) for row in rows}
    first_run = cache(partial(key_sets.first_run, reader))
    for row in (row for row in rows if row.same_as):
        # The first run on some rows speaks for all the others.
        is_first = first_run(row.same_as) == row.id
        others = key_sets.neighbours(reader, row.digest) if is_first else [row.same_as]
        found[row.seq].shares = sorted(filter(None, map(first_run, others)))
    posts = select(RunPost.run_seq, RunPost.post_id).join(PostRow).where(RunPost.run_seq.in_(found))
    for seq, post in reader.execute(posts.order_by(PostRow.number)):
        found[seq].posts.append(post)
    return found
