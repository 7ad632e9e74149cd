"""The batches of runs that are sent in parts."""

from typing import Any

import orjson
from sqlalchemy import select, update

from evalbook.store.database import Link
from evalbook.store.models import Batch
from evalbook.store.statements import given, insert_row

_OF_RUN = Batch.run_seq == given("key")
_ADD = insert_row(Batch)
_DIGEST = select(Batch.digest).where(_OF_RUN, Batch.number == given("number"))
_NUMBERS = select(Batch.number).where(_OF_RUN)
_LAYOUTS = select(Batch.number, Batch.layout).where(_OF_RUN).order_by(Batch.number)
_FORGET = update(Batch).where(_OF_RUN).values(layout=given("layout"))


def add(link: Link, run_seq: int, number: int, digest: str, layout: Any) -> None:
    link.run(_ADD, run_seq=run_seq, number=number, digest=digest, layout=orjson.dumps(layout).decode())


def digest(link: Link, run_seq: int, number: int) -> str | None:
    row = link.first(_DIGEST, key=run_seq, number=number)
    return row[0] if row else None


def numbers(link: Link, run_seq: int) -> set[int]:
    return {number for (number,) in link.rows(_NUMBERS, key=run_seq)}


def layouts(link: Link, run_seq: int) -> dict[int, Any]:
    return {number: orjson.loads(text) for number, text in link.rows(_LAYOUTS, key=run_seq) if text}


def forget_layouts(link: Link, run_seq: int) -> None:
    link.run(_FORGET, key=run_seq, layout=None)
