"""Runs in and out of their rows. Reading and adding are hot paths, so they use Core and not the ORM."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, bindparam, delete, func, insert, select
from sqlalchemy.orm import Session

from evalbook.domain.layout import Layout
from evalbook.domain.run import Labels, Run
from evalbook.protocol import splits
from evalbook.store import changes, chunks, models, results, revisions
from evalbook.store.database import Reader
from evalbook.store.models import Details, RunDetail
from evalbook.store.search import values
from evalbook.store.search.plans import Test

_Row = models.Run
# The columns of `runs` that are fields of a Run, and those that are fields of its Labels.
_FIELDS = (
    *("seq", "id", "project", "name", "version", "status", "n", "dropped", "pending", "revision"),
    *("fingerprint", "in_order", "content", "created_at", "scored_with", "waited", "key_set"),
)
_LABELS = ("evaluated_at", "dataset", "step")
_SEQS_A_QUERY = 5000

WHOLE = select(
    *(getattr(_Row, name) for name in (*_FIELDS, *_LABELS)), RunDetail.details, RunDetail.scores
).join_from(_Row, RunDetail)

_BY_ID = WHOLE.where(_Row.id == bindparam("id"))
_BY_SEQ = WHOLE.where(_Row.seq == bindparam("seq"))
_BY_SEQS = WHOLE.where(_Row.seq.in_(bindparam("seqs")))
_NAMED = WHOLE.where(_Row.project == bindparam("project"), _Row.name == bindparam("name"))
_BY_VERSION = _NAMED.where(_Row.version == bindparam("version"))
_FINISHED = _NAMED.where(_Row.status == "finished").order_by(_Row.version.desc())
_LATEST = _FINISHED.limit(1).offset(bindparam("back"))
_LAYOUT = select(RunDetail.layout).where(RunDetail.run_seq == bindparam("seq"))
_LAYOUT_OF_CONTENT = _LAYOUT.join_from(RunDetail, _Row).where(_Row.content == bindparam("content"))
_ADD = insert(_Row).returning(_Row.seq)
_ADD_DETAIL = insert(RunDetail)

FINISHED = _Row.status == "finished"


def from_row(row: Sequence[Any]) -> Run:
    """For a row of WHOLE."""
    evaluated_at, dataset, step, details, scores = row[len(_FIELDS) :]
    return Run(
        **dict(zip(_FIELDS, row, strict=False)),
        labels=Labels(
            evaluated_at,
            dataset,
            step,
            details.unit,
            details.note,
            details.tags,
            details.params,
            details.split,
            details.replace,
        ),
        roles=details.columns,
        line=details.line,
        read_options=details.options,
        batch_state=details.intake,
        scores=scores,
    )


def find(reader: Reader, query: Select[*tuple[Any, ...]], **wanted: Any) -> Run | None:
    row = reader.execute(query, wanted).first()
    return from_row(row) if row else None


def by_id(reader: Reader, id: str) -> Run | None:
    return find(reader, _BY_ID, id=id)


def by_seq(reader: Reader, seq: int) -> Run | None:
    return find(reader, _BY_SEQ, seq=seq)


def by_seqs(reader: Reader, seqs: Sequence[int]) -> list[Run]:
    """In the order given, without those that have been deleted."""
    found: dict[int, Run] = {}
    for start in range(0, len(seqs), _SEQS_A_QUERY):
        rows = reader.execute(_BY_SEQS, {"seqs": seqs[start : start + _SEQS_A_QUERY]}).all()
        found |= {run.seq: run for run in map(from_row, rows)}
    return [found[seq] for seq in seqs if seq in found]


def by_version(reader: Reader, project: str, name: str, version: int) -> Run | None:
    return find(reader, _BY_VERSION, project=project, name=name, version=version)


def latest(reader: Reader, project: str, name: str, tests: Sequence[Test] = (), back: int = 0) -> Run | None:
    """The last finished version of those that pass the tests, or one further back."""
    return find(reader, _LATEST.where(*tests) if tests else _LATEST, project=project, name=name, back=back)


def of_name(reader: Reader, project: str, name: str, tests: Sequence[Test]) -> list[Run]:
    """The finished versions that pass the tests, oldest first."""
    rows = reader.execute(_FINISHED.where(*tests), {"project": project, "name": name}).all()
    return [from_row(row) for row in reversed(rows)]


def on(split: str | None, dataset: str | None) -> list[Test]:
    """Tests that narrow runs to a split and a dataset. Empty text means the runs that have none."""
    tests: list[Test] = []
    if split is not None:
        tests.append(_Row.split.in_(splits.spellings(split)) if split else _Row.split.is_(None))
    if dataset is not None:
        tests.append(_Row.dataset == dataset if dataset else _Row.dataset.is_(None))
    return tests


def splits_of(reader: Reader, project: str, name: str) -> list[str]:
    query = select(_Row.split).where(_Row.project == project, _Row.name == name, _Row.status == "finished")
    return sorted(split for split in reader.scalars(query.distinct()) if split)


def newer_and_open(reader: Reader, run: Run) -> Run | None:
    query = _NAMED.where(_Row.status == "open", _Row.version > run.version).order_by(_Row.version.desc())
    return find(reader, query.limit(1), project=run.project, name=run.name)


def locked(session: Session, seq: int, *, to_delete: bool = False) -> Run | None:
    """The run as it is now, held against other changes until the transaction ends."""
    lock = select(_Row.seq).where(_Row.seq == seq).with_for_update(key_share=not to_delete)
    return by_seq(session, seq) if session.scalar(lock) else None


def layout(reader: Reader, seq: int, content: str | None = None) -> Layout | None:
    """With `content`, that of the revision which has it, even if a post has just made another."""
    if content is None:
        return reader.scalar(_LAYOUT, {"seq": seq})
    current = reader.scalar(_LAYOUT_OF_CONTENT, {"seq": seq, "content": content})
    return current or revisions.layout(reader, seq, content)


def layouts(reader: Reader, runs: Sequence[Run]) -> dict[int, Layout]:
    """By seq, that of the revision which each run was read at. Deleted runs are left out."""
    query = select(_Row.seq, _Row.content, RunDetail.layout).join_from(_Row, RunDetail)
    contents, found = {run.seq: run.content for run in runs}, {}
    for start in range(0, len(runs), _SEQS_A_QUERY):
        seqs = [run.seq for run in runs[start : start + _SEQS_A_QUERY]]
        for seq, content, now in reader.execute(query.where(_Row.seq.in_(seqs))).all():
            if own := now if content == contents[seq] else layout(reader, seq, contents[seq]):
                found[seq] = own
    return found


def newest_columns(reader: Reader, project: str, names: Sequence[str], tests: Sequence[Test]) -> set[str]:
    """The columns of the newest run of each name and split. No names means all."""
    tests = [_Row.project == project, FINISHED, *tests, *([_Row.name.in_(names)] if names else [])]
    newest = select(func.max(_Row.seq)).where(*tests).group_by(_Row.name, _Row.split)
    found = reader.scalars(select(RunDetail.layout).where(RunDetail.run_seq.in_(newest)))
    return {name for each in found if each for name in each.columns}


def all_seqs(reader: Reader) -> list[int]:
    return list(reader.scalars(select(_Row.seq).order_by(_Row.seq)))


def add(session: Session, run: Run, layout: Layout | None) -> None:
    connection = session.connection()
    run.seq = connection.execute(_ADD, _columns(run)).scalar_one()
    detail = {"run_seq": run.seq, "labels": _details(run), "scores": run.scores, "layout": layout}
    connection.execute(_ADD_DETAIL, {**detail, "sums": run.sums})
    values.add(connection, run)
    changes.of_run(session, run)


def save(session: Session, run: Run, *, reindex: bool = True, layout: Layout | None = None) -> None:
    """For a run that this transaction has locked."""
    row = session.get_one(_Row, run.seq)
    if (row.project, row.name) != (run.project, run.name):
        changes.of_names(session, [(row.project, row.name), (run.project, run.name)])
    else:
        changes.of_run(session, run)
    for name, value in _columns(run).items():
        setattr(row, name, value)
    row.detail.details = _details(run)
    row.detail.scores = run.scores
    if run.sums:
        row.detail.sums = run.sums
    if layout:
        row.detail.layout = layout
    session.flush()
    if reindex:
        values.replace(session.connection(), run)


def remove(session: Session, seq: int) -> None:
    chunks.release(session, seq)
    results.remove_of_run(session, seq)
    removed = session.execute(delete(_Row).where(_Row.seq == seq).returning(_Row.project, _Row.name))
    changes.of_names(session, [(project, name) for project, name in removed])


def _columns(run: Run) -> dict[str, Any]:
    columns = {name: getattr(run, name) for name in _FIELDS if name != "seq"}
    columns |= {name: getattr(run.labels, name) for name in (*_LABELS, "split")}
    return columns | {"has_ids": run.has_ids, "replaces": run.labels.replace is not False}


def _details(run: Run) -> Details:
    labels = run.labels
    return Details(
        labels.unit,
        labels.note,
        labels.tags,
        labels.params,
        run.roles,
        run.line,
        run.read_options,
        run.batch_state,
        labels.given_split,
        labels.replace,
    )
