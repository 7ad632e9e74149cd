"""Answers about all of a project's runs, which a worker remembers until one of those runs changes."""

from collections.abc import Callable
from typing import Any

import msgspec

from evalbook.domain.digests import digest
from evalbook.services import recent
from evalbook.services.cache import Answer
from evalbook.services.caller import Caller
from evalbook.store import changes
from evalbook.store.search import standings

_BYTES_PER_CHARACTER = 5  # Objects take about so much more room than their JSON.


def while_unchanged(caller: Caller, question: Any, compute: Callable[[], Answer]) -> Answer:
    """Requests share the answer, so none may alter it. It holds labels, so it stays out of `results`."""
    # This is read first, so an answer is never older than the state that it is kept under.
    with caller.database.read() as connection:
        state = [changes.marks(connection, caller.project), standings.aliases(connection, caller.project)]
    own = [(each.name, each.formula, each.better) for each in caller.metrics.own]
    name = digest([caller.project, caller.split, caller.dataset, state, own, question])
    return recent.remembered(caller.database, name, compute, _size)


def _size(answer: object) -> int:
    return _BYTES_PER_CHARACTER * len(msgspec.json.encode(answer, enc_hook=str))
