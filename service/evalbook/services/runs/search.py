"""Searching a project's runs, and listing the projects."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from evalbook.domain.run import Project, RunPage
from evalbook.expressions import grammar
from evalbook.expressions.tree import fields_of
from evalbook.metrics.registry import Metric
from evalbook.services.caller import Caller
from evalbook.services.runs import rescoring
from evalbook.store import names, runs
from evalbook.store.search import paging, values
from evalbook.store.search.filters import COLUMNS, SearchFields
from evalbook.store.search.plans import Test


@contextmanager
def searching(
    caller: Caller, where: str | None, reads: Collection[str] | None = None
) -> Iterator[tuple[SearchFields, list[Test]]]:
    """The project's fields on an open connection, and `where` as SQL.

    `reads` names the fields that will be read beside those in `where`. Without it, any may be.
    """
    tree = grammar.parse(where) if where and where.strip() else None
    catalogue = caller.metrics_of(caller.project)
    used: Sequence[Metric] = catalogue.own
    if used and reads is not None:
        named = [*reads, *(fields_of(tree) if tree else ())]
        used = [metric for metric in used if metric.name in named or f"metrics.{metric.name}" in named]
    rescoring.wait_until_current(caller, used)
    with caller.database.read() as connection:
        fields = SearchFields(connection, caller.project, catalogue)
        narrowing = runs.on(caller.split, caller.dataset)
        yield fields, [fields.test(tree), *narrowing] if tree else narrowing
    rescoring.refuse_if_overtaken(caller, used)


def list_runs(
    caller: Caller,
    where: str | None = None,
    sort: str | None = None,
    limit: int = 50,
    cursor: str | None = None,
) -> RunPage:
    order = grammar.parse_sort(sort or "-created_at")
    with searching(caller, where, [name for name, _ in order]) as (fields, tests):
        seqs, following = paging.page(fields, tests, order, limit, cursor)
        found = runs.by_seqs(fields.connection, seqs)
    # A run may have been moved to another project between those two queries.
    found = [run for run in found if run.project == caller.project]
    return RunPage(rescoring.without_outdated(caller, found), following)


def list_fields(caller: Caller) -> list[str]:
    own = [metric.name for metric in caller.metrics_of(caller.project).own]
    with caller.database.read() as connection:
        return list(dict.fromkeys([*COLUMNS, *values.fields(connection, caller.project), *own]))


def list_names(caller: Caller, most: int) -> list[str]:
    with caller.database.read() as connection:
        return names.in_use(connection, caller.project, most)


def list_projects(caller: Caller) -> list[Project]:
    with caller.database.read() as connection:
        return names.projects(connection, caller.project if caller.confined else None)
