"""Rows of runs: adding, finding, changing and removing them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import zip_longest
from typing import Any

import orjson
from sqlalchemy import Select, delete, func, select, update

from evalbook.store import chunks, values
from evalbook.store.database import Link, Row
from evalbook.store.models import Name, RequestKey, Run, RunDetail
from evalbook.store.statements import given, insert_row


@dataclass(slots=True)
class RunRecord:
    seq: int
    id: str
    project: str
    name: str
    version: int
    status: str
    n: int
    dropped: int
    fingerprint: str | None
    dataset: str | None
    step: int | None
    evaluated_at: int
    created_at: int
    scored_with: str | None
    labels: dict[str, Any]  # unit, note, tags, params, columns; maybe line, options and intake.
    scores: dict[str, Any]  # metrics and undefined.

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"


_NAMES = [field.name for field in fields(RunRecord)][:-2]
RECORD = select(*(getattr(Run, name) for name in _NAMES), RunDetail.labels, RunDetail.scores).join_from(
    Run, RunDetail
)


_SEQ = Run.seq == given("key")
_DETAIL_SEQ = RunDetail.run_seq == given("key")
_BY_ID = RECORD.where(Run.id == given("id"))
_BY_SEQ = RECORD.where(_SEQ)
_SLOTS: list[Any] = [f"seq{index}" for index in range(50)]
_BY_SEQS = RECORD.where(Run.seq.in_([*map(given, _SLOTS)]))
_NAMED = RECORD.where(Run.project == given("project"), Run.name == given("name"))
_BY_VERSION = _NAMED.where(Run.version == given("version"))
_LATEST = _NAMED.where(Run.status == "finished").order_by(Run.version.desc()).limit(1).offset(given("back"))
_LAYOUT = select(RunDetail.layout).where(_DETAIL_SEQ)
_NEXT_VERSION = insert_row(
    Name,
    "ON CONFLICT (project, name) DO UPDATE SET last_version = names.last_version + 1 RETURNING last_version",
)
_RESERVE_VERSION = insert_row(
    Name,
    "ON CONFLICT (project, name) DO UPDATE SET last_version = excluded.last_version"
    " WHERE excluded.last_version > names.last_version",
)
_ADD = insert_row(Run, "RETURNING seq", without="seq")
_ADD_DETAIL = insert_row(RunDetail)
_SAVE = update(Run).where(_SEQ).values({name: given(name) for name in _NAMES[2:]})
_SAVE_DETAIL = update(RunDetail).where(_DETAIL_SEQ).values(labels=given("labels"), scores=given("scores"))
_SAVE_LAYOUT = update(RunDetail).where(_DETAIL_SEQ).values(layout=given("layout"))
_LOCK = select(Run.seq).where(_SEQ).with_for_update(key_share=True)
_REMOVE = delete(Run).where(_SEQ)
_IN_PROJECT = select(Run.seq).where(Run.project == given("project")).limit(200)
_STALE = [_IN_PROJECT.where(test) for test in (Run.scored_with < given("at"), Run.scored_with > given("at"))]
_CLAIM_KEY = insert_row(RequestKey, "ON CONFLICT DO NOTHING")
_KEY = select(RequestKey.digest, RequestKey.run_id).where(
    RequestKey.project == given("project"), RequestKey.key == given("key")
)


def record(row: Row) -> RunRecord:
    return RunRecord(*row[:-2], orjson.loads(row[-2]), orjson.loads(row[-1]))  # type: ignore[call-arg]


def find(link: Link, statement: Select[Any], **wanted: Any) -> RunRecord | None:
    row = link.first(statement, **wanted)
    return record(row) if row else None


def by_id(link: Link, id: str) -> RunRecord | None:
    return find(link, _BY_ID, id=id)


def by_seq(link: Link, seq: int) -> RunRecord | None:
    return find(link, _BY_SEQ, key=seq)


def by_seqs(link: Link, seqs: Sequence[int]) -> list[RunRecord]:
    """In the order given, without those that have been deleted."""
    found: dict[int, RunRecord] = {}
    for start in range(0, len(seqs), len(_SLOTS)):
        wanted: dict[Any, int] = dict(zip_longest(_SLOTS, seqs[start : start + len(_SLOTS)], fillvalue=0))
        found |= {row[0]: record(row) for row in link.rows(_BY_SEQS, **wanted)}
    return [found[seq] for seq in seqs if seq in found]


def by_version(link: Link, project: str, name: str, version: int) -> RunRecord | None:
    return find(link, _BY_VERSION, project=project, name=name, version=version)


def latest(link: Link, project: str, name: str, back: int = 0) -> RunRecord | None:
    return find(link, _LATEST, project=project, name=name, back=back)


def locked(link: Link, seq: int) -> RunRecord | None:
    """The run as it is now, held against other changes until the transaction ends."""
    return by_seq(link, seq) if link.first(_LOCK, key=seq) else None


def layout(link: Link, seq: int) -> Any:
    row = link.first(_LAYOUT, key=seq)
    return orjson.loads(row[0]) if row and row[0] else None


def next_version(link: Link, project: str, name: str) -> int:
    return int(link.rows(_NEXT_VERSION, project=project, name=name, last_version=1)[0][0])


def reserve_version(link: Link, project: str, name: str, version: int) -> None:
    link.run(_RESERVE_VERSION, project=project, name=name, last_version=version)


def add(link: Link, run: RunRecord, layout: Any) -> None:
    run.seq = link.rows(_ADD, **_columns(run))[0][0]
    link.run(_ADD_DETAIL, run_seq=run.seq, layout=layout and _json(layout), **_details(run))
    values.add(link, run.seq, run.project, run.scores["metrics"], run.labels)


def save(link: Link, run: RunRecord, *, reindex: bool = True, layout: Any = None) -> None:
    link.run(_SAVE, key=run.seq, **_columns(run))
    link.run(_SAVE_DETAIL, key=run.seq, **_details(run))
    if layout:
        link.run(_SAVE_LAYOUT, key=run.seq, layout=_json(layout))
    if reindex:
        values.remove(link, run.seq)
        values.add(link, run.seq, run.project, run.scores["metrics"], run.labels)


def remove(link: Link, seq: int) -> None:
    chunks.release(link, seq)
    link.run(_REMOVE, key=seq)


def stale(link: Link, project: str, signature: str) -> list[int]:
    """Some runs scored under other definitions. Two ranges, because `!=` would scan the index."""
    return [seq for query in _STALE for (seq,) in link.rows(query, project=project, at=signature)]


def claim_key(link: Link, project: str, key: str, digest: str, run_id: str) -> tuple[str, str] | None:
    """None if the key is new. Otherwise the digest and the run id of its first use."""
    if link.run(_CLAIM_KEY, project=project, key=key, digest=digest, run_id=run_id):
        return None
    first_digest, first_id = link.rows(_KEY, project=project, key=key)[0]
    return first_digest, first_id


def names(link: Link, project: str, most: int) -> list[str]:
    used = select(Run.seq).where(Run.project == Name.project, Run.name == Name.name).exists()
    query = select(Name.name).where(Name.project == project, used).order_by(Name.name).limit(most)
    return [name for (name,) in link.query(query)]


def projects(link: Link, only: str | None) -> Sequence[Row]:
    """Each project's name, runs, open runs and the time of its newest run."""
    known = select(Name.project).distinct()
    names = (known.where(Name.project == only) if only else known).subquery()
    inside = Run.project == names.c.project
    count = select(func.count()).select_from(Run).where(inside)
    newest = select(func.max(Run.created_at)).where(inside)
    parts = (count, count.where(Run.scored_with.is_(None)), newest)
    query = select(names.c.project, *(part.scalar_subquery() for part in parts)).order_by(names.c.project)
    return [row for row in link.query(query) if row[1]]


def all_seqs(link: Link) -> list[int]:
    return [seq for (seq,) in link.query(select(Run.seq).order_by(Run.seq))]


def _columns(run: RunRecord) -> dict[str, Any]:
    return {name: getattr(run, name) for name in _NAMES[1:]}


def _details(run: RunRecord) -> dict[str, str]:
    return {"labels": _json(run.labels), "scores": _json(run.scores)}


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
