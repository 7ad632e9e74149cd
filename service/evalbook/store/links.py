"""What the store has decided about each run, which an import cannot work out from its labels and pairs."""

from sqlalchemy import select

from evalbook.domain.links import RunLinks
from evalbook.store.database import Reader
from evalbook.store.models import PostRow, Run, RunPost


def page(reader: Reader, project: str, after: int, limit: int) -> dict[int, RunLinks]:
    """The project's finished runs after this `seq`, by theirs."""
    runs = select(Run.seq, Run.id).where(Run.project == project, Run.status == "finished", Run.seq > after)
    found = {seq: RunLinks(id) for seq, id in reader.execute(runs.order_by(Run.seq).limit(limit))}
    posts = select(RunPost.run_seq, RunPost.post_id).join(PostRow).where(RunPost.run_seq.in_(found))
    for seq, post in reader.execute(posts.order_by(PostRow.number)):
        found[seq].posts.append(post)
    return found
