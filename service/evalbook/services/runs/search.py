"""Searching a project's runs, and listing the projects."""

from collections.abc import Iterator
from contextlib import contextmanager

from evalbook.domain.run import Project, RunPage
from evalbook.expressions import grammar
from evalbook.scoring import metrics
from evalbook.services.caller import Caller
from evalbook.services.runs import rescoring
from evalbook.store import names, runs
from evalbook.store.search import paging, values
from evalbook.store.search.filters import COLUMNS, SearchFields
from evalbook.store.search.plans import Test


@contextmanager
def searching(caller: Caller, where: str | None) -> Iterator[tuple[SearchFields, list[Test]]]:
    """The project's fields on an open connection, and `where` as SQL."""
    tree = grammar.parse(where) if where and where.strip() else None
    rescoring.wait_until_current(caller.database, caller.project)
    stored = [metric.name for metric in metrics.REGISTRY.values() if metric.stored]
    with caller.database.read() as connection:
        fields = SearchFields(connection, caller.project, stored, metrics.REGISTRY)
        narrowing = runs.on(caller.split, caller.dataset)
        yield fields, [fields.test(tree), *narrowing] if tree else narrowing


def list_runs(
    caller: Caller,
    where: str | None = None,
    sort: str | None = None,
    limit: int = 50,
    cursor: str | None = None,
) -> RunPage:
    order = grammar.parse_sort(sort or "-created_at")
    with searching(caller, where) as (fields, tests):
        seqs, following = paging.page(fields, tests, order, limit, cursor)
        found = runs.by_seqs(fields.connection, seqs)
    # A run may have been moved to another project between those two queries.
    return RunPage([run for run in found if run.project == caller.project], following)


def list_fields(caller: Caller) -> list[str]:
    with caller.database.read() as connection:
        return [*COLUMNS, *values.fields(connection, caller.project)]


def list_projects(caller: Caller) -> list[Project]:
    with caller.database.read() as connection:
        return names.projects(connection, caller.project if caller.confined else None)
