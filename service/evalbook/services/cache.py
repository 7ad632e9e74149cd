"""Answers that follow from pairs alone, computed once for all workers.

A key holds the content of the runs, the question and the definitions of its metrics. No answer holds a
label, so an entry can be evicted but is never stale, and runs with the same content share it.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from evalbook import __version__
from evalbook.concurrency import KeyedSemaphore, admitted
from evalbook.domain.digests import digest
from evalbook.domain.questions import MetricsQuestion
from evalbook.domain.run import Run, RunHandle
from evalbook.errors import Unavailable
from evalbook.metrics import registry
from evalbook.metrics.registry import Metric
from evalbook.services.caller import Caller
from evalbook.store import results
from evalbook.store.database import Database
from evalbook.store.results import Entry
from evalbook.threads import on_all_cores

Answer = TypeVar("Answer")
Subject = Sequence[RunHandle]  # The runs that one answer is about.
About = TypeVar("About", bound=Subject)

_same_request = KeyedSemaphore()


def cached(
    caller: Caller, about: Subject, question: Any, kind: type[Answer], compute: Callable[[], Answer]
) -> Answer:
    return cached_each(caller, [about], question, kind, lambda _: compute())[0]


def cached_each(
    caller: Caller,
    subjects: Sequence[About],
    question: Any,
    kind: type[Answer],
    compute: Callable[[About], Answer],
    details: Sequence[Any] | None = None,
    *,
    side_by_side: bool = False,
) -> list[Answer]:
    """The answer to one question about each subject. `details` has any part of it that varies with them.

    With `side_by_side`, each core takes a subject of its own.
    """
    database = caller.database
    asked = digest(
        [__version__, registry.signature(), question, *_own_definitions(caller.metrics.own, question)]
    )
    keys = [
        digest([asked, detail, *(run.content for run in about)])
        for about, detail in zip(subjects, details or [None] * len(subjects), strict=True)
    ]
    with database.read() as connection:
        known = results.get(connection, keys)
    missing = {key: about for key, about in zip(keys, subjects, strict=True) if key not in known}
    if missing:
        with _same_request.acquired(digest(list(missing))):
            known |= _fill(database, missing, compute, side_by_side)
    return [msgspec.json.decode(known[key], type=kind) for key in keys]


def _own_definitions(own: Sequence[Metric], question: Any) -> list[str]:
    """Those that the answer may rest on, so that a change of one metric leaves other answers cached."""
    if not own:
        return []
    # A name may stand anywhere in a question, as in the order of its slices.
    words = set(re.findall(r"\w+", msgspec.json.encode(question).decode()))
    takes_all = _takes_every_metric(question)
    return [f"{each.name} {registry.definition(each)}" for each in own if takes_all or each.name in words]


def _takes_every_metric(question: Any) -> bool:
    """A question that lists no metrics gets the usual ones, and a project's own are among them."""
    if isinstance(question, list | tuple):
        return any(map(_takes_every_metric, question))
    return isinstance(question, MetricsQuestion) and (not question.metrics or "all" in question.metrics)


def _fill(
    database: Database,
    missing: dict[str, About],
    compute: Callable[[About], Any],
    side_by_side: bool,
) -> dict[str, bytes]:
    with database.read() as connection:
        known = results.get(connection, list(missing))  # The request ahead of this one may have filled it.
    missing = {key: about for key, about in missing.items() if key not in known}
    entries = []
    with admitted(sum(run.n for about in missing.values() for run in about[1:] or about)):
        subjects = list(missing.values())
        answers = on_all_cores(compute, subjects) if side_by_side else map(compute, subjects)
        for (key, about), answer in zip(missing.items(), answers, strict=True):
            entries.append(Entry(key, _owners(about), msgspec.json.encode(answer)))
    if entries:
        # A full disk must not fail a read.
        with suppress(Unavailable), database.write(durable=False) as session:
            results.put(session, entries)
    return known | {entry.key: entry.value for entry in entries}


def _owners(about: Subject) -> set[int]:
    """An answer about a table of runs goes when any of them does."""
    members = (each for run in about if isinstance(run, Run) for each in run.members or ())
    return {run.seq for run in about} | {run.seq for run in members}
