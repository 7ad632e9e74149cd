"""Puts a project's own metrics in force for a request or a job.

Each request looks at the definitions once, so a change holds at once in every worker and replica.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache

from evalbook import turns
from evalbook.domain.digests import digest
from evalbook.errors import Invalid
from evalbook.scoring import formulas, metrics
from evalbook.scoring.metrics import Metric
from evalbook.store import definitions
from evalbook.store.database import Database


@dataclass
class _Scope:
    exits: ExitStack
    read: dict[str, list[Metric]] = field(default_factory=dict)  # By project.
    follows_a_run: bool = False
    none_exist: bool = False


_scope: ContextVar[_Scope | None] = ContextVar("definitions", default=None)


@contextmanager
def scope() -> Iterator[None]:
    """One request or job. What `enter` and `follow` put in force lasts until it ends."""
    with ExitStack() as exits:
        exits.callback(_scope.reset, _scope.set(_Scope(exits)))
        yield


def note_that_none_exist() -> None:
    """For a request that has just seen that no project has any, and so need not read them."""
    if current := _scope.get():
        current.none_exist = True


def enter(database: Database, project: str) -> None:
    if current := _scope.get():
        current.exits.enter_context(turns.on_behalf_of(project))
        current.exits.enter_context(metrics.including(of_project(database, project)))


def follow(database: Database, project: str) -> None:
    """An id reaches a run in any project. The first run that a request names decides whose metrics hold."""
    current = _scope.get()
    if current and not current.follows_a_run:
        current.follows_a_run = True
        enter(database, project)


def of_project(database: Database, project: str) -> list[Metric]:
    """As this request first saw them, so that all the parts of its answer agree."""
    current = _scope.get()
    if current is None:
        return latest(database, project)
    if project not in current.read:
        current.read[project] = [] if current.none_exist else latest(database, project)
    return current.read[project]


def latest(database: Database, project: str) -> list[Metric]:
    with database.read() as connection:
        rows = definitions.of_project(connection, project)
    own = []
    for row in rows:
        # If a release takes its name for a built-in metric, the project must go on working.
        with suppress(Invalid):
            own.append(formulas.define(*row))
    return own


def stamp(metric: Metric) -> str:
    """Names what a stored value rests on. `better` and the unit change no value."""
    return _stamp(metric.name, metric.formula)


@lru_cache(4096)
def _stamp(name: str, formula: str) -> str:
    return digest([name, formula])[:12]


def signature(own: Sequence[Metric]) -> str:
    """The `scored_with` of a run that has the built-in metrics and these."""
    return " ".join([metrics.signature(), *sorted(map(stamp, own))])
