"""What every run gets once its pairs are all there, whether they came at once or in batches."""

from typing import NamedTuple

from sqlalchemy.orm import Session

from evalbook.analysis.columns import Columns
from evalbook.analysis.fingerprint import fingerprint
from evalbook.domain.digests import digest
from evalbook.domain.run import Run, Scores
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.scoring import metrics
from evalbook.store import results
from evalbook.store.database import Database
from evalbook.store.results import Entry


class KnownTestSet(NamedTuple):
    fingerprint: str
    cache_key: str | None = None  # Set for a large one that the cache does not know yet.


def identify_test_set(database: Database, columns: Columns) -> KnownTestSet:
    """The next model on a large test set need not have its ids checked or its fingerprint taken."""
    if columns.n <= CHUNK_ROWS:
        return KnownTestSet(fingerprint(columns))
    roles = columns.roles
    key = digest(["test set", columns.content([roles.actual, roles.weight, roles.output, *roles.key])])
    with database.read() as connection:
        known = results.get(connection, [key])
    return KnownTestSet(known[key].decode()) if known else KnownTestSet(fingerprint(columns), key)


def remember(session: Session, run: Run, test_set: KnownTestSet) -> None:
    if test_set.cache_key:
        results.put(session, [Entry(test_set.cache_key, [run.seq], test_set.fingerprint.encode())])


def mark_finished(run: Run, columns: Columns, test_set: KnownTestSet, scores: Scores) -> None:
    run.status = "finished"
    run.batch_state = None
    run.n = columns.n
    run.fingerprint = test_set.fingerprint
    roles = columns.roles
    run.in_order = digest(columns.content([roles.actual, roles.weight, roles.output]))
    run.content = digest([columns.names, columns.layout, columns.roles])
    run.scores = scores
    run.scored_with = metrics.signature()
