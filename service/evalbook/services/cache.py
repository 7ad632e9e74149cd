"""Answers about one run or two, computed once for all workers.

A key holds run ids, the question and the registry's signature. Pairs never change and no answer holds
a label, so an entry can be evicted but never stale.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import orjson
from blake3 import blake3

from evalbook import __version__
from evalbook.errors import Unavailable
from evalbook.scoring import metrics
from evalbook.services.admission import admitted
from evalbook.store import results
from evalbook.store.database import Database
from evalbook.store.results import Entry
from evalbook.store.runs import RunRecord

_in_flight: WeakValueDictionary[str, Any] = WeakValueDictionary()
_guard = threading.Lock()


class Question(NamedTuple):
    about: Sequence[Any]  # One or two runs: anything with a seq, an id and an n.
    asked: Any


def digest(value: Any) -> str:
    return blake3(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest(16)


def cached(database: Database, about: Sequence[RunRecord], asked: Any, compute: Callable[[], Any]) -> Any:
    return cached_many(database, [Question(about, asked)], lambda _: compute())[0]


def cached_many(
    database: Database, questions: Sequence[Question], compute: Callable[[Question], Any]
) -> list[Any]:
    version = [__version__, metrics.signature()]
    keys = [digest([version, [run.id for run in each.about], each.asked]) for each in questions]
    with database.read() as link:
        known = results.get(link, keys)
    if missing := {key: each for key, each in zip(keys, questions, strict=True) if key not in known}:
        with _guard:
            same_question = _in_flight.setdefault(digest(list(missing)), threading.Lock())
        with same_question:
            known |= _fill(database, missing, compute)
    return [orjson.loads(known[key]) for key in keys]


def _fill(
    database: Database, missing: dict[str, Question], compute: Callable[[Question], Any]
) -> dict[str, bytes]:
    with database.read() as link:
        known = results.get(link, list(missing))
    missing = {key: each for key, each in missing.items() if key not in known}
    with admitted(sum(each.about[0].n for each in missing.values())):
        entries = [
            Entry(
                key,
                each.about[0].seq,
                each.about[-1].seq,
                orjson.dumps(compute(each), option=orjson.OPT_UTC_Z),
            )
            for key, each in missing.items()
        ]
    if entries:
        # A full disk must not fail a read.
        with suppress(Unavailable), database.write(durable=False) as link:
            results.put(link, entries)
    return known | {entry.key: entry.value for entry in entries}
