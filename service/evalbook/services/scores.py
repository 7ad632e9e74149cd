"""What is computed once for every run: its fingerprint and its stored metrics."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from evalbook.analysis import slicing
from evalbook.errors import Damaged, Invalid, NotFound, quoted
from evalbook.scoring import identity, metrics
from evalbook.scoring.pairs import Keys
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import Score, Scorer
from evalbook.services import references
from evalbook.services.admission import admitted
from evalbook.services.columns import Columns
from evalbook.services.documents import finite
from evalbook.services.scope import Document, Scope
from evalbook.store import runs
from evalbook.store.database import Database
from evalbook.store.runs import RunRecord
from evalbook.tables import keys


def scores_document(scores: Mapping[str, Score], index: int = 0) -> Document:
    return {
        "metrics": {name: finite(score.values[index]) for name, score in scores.items()},
        "undefined": {name: score.reasons[index] for name, score in scores.items() if index in score.reasons},
    }


def stored_scores(columns: Columns) -> Document:
    roles = columns.roles
    outputs = slicing.by_value(columns.series(roles.output)).grouping if roles.output else None
    pairs = columns.pairs()
    partition = Partition(columns.n, pairs.weight, averaged=outputs)
    if not partition.size:
        raise Invalid("invalid_weight", "Every weight is 0. At least one must be above 0.")
    wanted = metrics.available(quantiles=bool(roles.quantiles), stored_only=True)
    return scores_document(Scorer(pairs, partition).score(wanted))


def fingerprint(columns: Columns) -> str:
    """Also refuses repeated ids."""
    roles = columns.roles
    row_keys = None
    if roles.key:
        names = roles.key
        if len(names) > 1:
            # In order of content, so that neither the columns' names nor the order of naming them matters.
            names.sort(key=lambda name: (int(columns.keys([name]).sum()), name))
        row_keys = columns.keys(names)
        _refuse_repeats(columns, row_keys)
    elif roles.output:
        row_keys = identity.combine_keys(
            [np.arange(columns.n, dtype=np.uint64), columns.keys([roles.output])]
        )
    state = identity.Fingerprint()
    state.add(row_keys, columns.floats(roles.actual), columns.floats(roles.weight) if roles.weight else None)
    return state.hex()


def _refuse_repeats(columns: Columns, row_keys: Keys) -> None:
    repeated = identity.repeated_keys(row_keys)
    if not len(repeated):
        return
    rows = np.flatnonzero(np.isin(row_keys, repeated[:8]))[:10_000]
    index = keys.repeated_row([columns.take(name, rows) for name in columns.roles.key])
    if index is not None:
        first, second = rows[row_keys[rows] == row_keys[rows[index]]][:2] + 1
        raise Invalid(
            "duplicate_id",
            f"The {columns.describe_row(rows[index])} in column {quoted(columns.roles.id[0])} is on pairs"
            f" {first:,} and {second:,}, and an id must be unique. Remove the repeats (distributed samplers"
            " pad this way), name more `id` columns, or leave `id` empty to pair by position.",
        )


def current(database: Database, run: RunRecord) -> RunRecord:
    """The run, scored again first if a metric has been added or redefined since."""
    if run.scored_with in (None, metrics.signature()):
        return run
    return rescore(database, run)


def rescore(database: Database, run: RunRecord) -> RunRecord:
    try:
        with admitted(run.n):
            scores = stored_scores(Columns(database, run))
    except Damaged:
        # One damaged run must not stop every search of its project.
        names = [metric.name for metric in metrics.available(quantiles=False, stored_only=True)]
        scores = {
            "metrics": dict.fromkeys(names),
            "undefined": dict.fromkeys(names, "the stored pairs are damaged"),
        }
    with database.write() as link:
        latest = references.still_there(runs.locked(link, run.seq))
        run = replace(latest, scores=scores, scored_with=metrics.signature())
        runs.save(link, run)
    return run


def bring_up_to_date(scope: Scope) -> None:
    """Before a search, so that no run is found or ranked by an old definition."""
    while True:
        with scope.database.read() as link:
            stale = runs.by_seqs(link, runs.stale(link, scope.project, metrics.signature()))
        if not stale:
            return
        for run in stale:
            try:
                rescore(scope.database, run)
            except NotFound:
                continue
