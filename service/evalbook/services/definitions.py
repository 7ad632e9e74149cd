"""Reads the metrics that a project has defined, and names the definitions that a run was scored with."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from evalbook.domain.digests import digest
from evalbook.errors import Invalid
from evalbook.metrics import formulas, registry
from evalbook.metrics.registry import BUILT_IN, Catalogue, Metric
from evalbook.store import definitions
from evalbook.store.database import Database, Reader
from evalbook.store.definitions import Definition


def latest(database: Database, project: str) -> Catalogue:
    with database.read() as connection:
        return read(connection, project)


def read(reader: Reader, project: str) -> Catalogue:
    return catalogue_of(definitions.of_project(reader, project))


def catalogue_of(rows: Sequence[Definition]) -> Catalogue:
    """Each metric comes after those that it names, which is the order that an import needs."""
    if not rows:
        return BUILT_IN
    found, waiting = Catalogue([*BUILT_IN.values()]), {row.name: row for row in rows}

    def add(name: str) -> None:
        if row := waiting.pop(name, None):
            # If a release takes its name for a built-in metric, the project must go on working.
            with suppress(Invalid):
                for used in formulas.names_in(row.formula):
                    add(used)
                found[name] = formulas.define(*row, known=found)

    for row in rows:
        add(row.name)
    return Catalogue([*found.values()])


@lru_cache(4096)
def stamp(metric: Metric) -> str:
    """Names what a stored value rests on. `better` and the unit change no value."""
    return digest([metric.name, metric.formula, *(stamp(each) for each in metric.uses if each.own)])[:12]


def signature(catalogue: Catalogue) -> str:
    """The `scored_with` of a run that has these metrics."""
    return " ".join([registry.signature(), *sorted(map(stamp, catalogue.own))])
