"""Reads the metrics that a project has defined, and names the definitions that a run was scored with."""

from contextlib import suppress
from functools import lru_cache

from evalbook.domain.digests import digest
from evalbook.errors import Invalid
from evalbook.metrics import formulas, registry
from evalbook.metrics.registry import BUILT_IN, Catalogue, Metric
from evalbook.store import definitions
from evalbook.store.database import Database, Reader


def latest(database: Database, project: str) -> Catalogue:
    with database.read() as connection:
        return read(connection, project)


def read(reader: Reader, project: str) -> Catalogue:
    own = []
    for row in definitions.of_project(reader, project):
        # If a release takes its name for a built-in metric, the project must go on working.
        with suppress(Invalid):
            own.append(formulas.define(*row))
    return BUILT_IN.including(own)


def stamp(metric: Metric) -> str:
    """Names what a stored value rests on. `better` and the unit change no value."""
    return _stamp(metric.name, metric.formula)


@lru_cache(4096)
def _stamp(name: str, formula: str) -> str:
    return digest([name, formula])[:12]


def signature(catalogue: Catalogue) -> str:
    """The `scored_with` of a run that has these metrics."""
    return " ".join([registry.signature(), *sorted(map(stamp, catalogue.own))])
