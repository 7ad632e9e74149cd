"""What every run gets once its pairs are all there, whether they came at once or in batches."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sqlalchemy.orm import Session

from evalbook.domain.digests import digest
from evalbook.domain.layout import Layout
from evalbook.domain.run import Run
from evalbook.metrics.registry import Catalogue
from evalbook.out_of_core import chunked
from evalbook.pair_queries.columns import Columns, resolved
from evalbook.protocol.values import CHUNK_ROWS
from evalbook.services import definitions
from evalbook.services.inspect.scores import StoredScores, no_weight, stored_scores
from evalbook.services.runs.row_identity import fingerprint
from evalbook.store import results
from evalbook.store.database import Database
from evalbook.store.results import Entry
from evalbook.threads import alongside


class KnownTestSet(NamedTuple):
    fingerprint: str
    cache_key: str | None = None  # Set for a large one that the cache does not know yet.


def assess(
    database: Database, whole: Columns, pending: int, catalogue: Catalogue
) -> tuple[KnownTestSet, StoredScores]:
    """Checks all the rows, and scores those that have actuals."""
    columns = resolved(whole, pending)
    scores = alongside(columns.n, lambda: stored_scores(columns, catalogue))
    test_set = identify_test_set(database, whole)
    if pending and whole.roles.weight and not any(chunked.each(np.any, whole.numbers(whole.roles.weight))):
        raise no_weight()
    # Until its first actual comes, a run's test set is named after the rows that wait.
    if pending and columns.n:
        test_set = KnownTestSet(fingerprint(columns, check_ids=False))
    return test_set, scores()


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


def mark_finished(
    run: Run, whole: Columns, pending: int, test_set: KnownTestSet, scores: StoredScores, catalogue: Catalogue
) -> Layout:
    """Gives the layout to store."""
    columns, layout = resolved(whole, pending), replace(whole.layout, pending=pending)
    run.status = "finished"
    run.batch_state = None
    run.n, run.pending = columns.n, pending
    run.waited |= pending > 0
    run.fingerprint = test_set.fingerprint
    roles = columns.roles
    run.in_order = digest(columns.content([roles.actual, roles.weight, roles.output]))
    run.content = digest([columns.names, layout, columns.roles])
    run.scores, run.sums = scores
    run.scored_with = definitions.signature(catalogue)
    return layout
