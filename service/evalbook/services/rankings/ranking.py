"""What leaderboards, summaries and histories share: one metric of many runs, and quick tests between them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from evalbook.domain.comparison import QuickTest
from evalbook.domain.digests import digest
from evalbook.domain.questions import CompareQuestion, Ranking, averaged_columns
from evalbook.errors import Conflict, Invalid, NotFound
from evalbook.metrics.pairs import Pairs
from evalbook.metrics.registry import Metric
from evalbook.pair_queries.columns import Columns
from evalbook.protocol import splits
from evalbook.services import recent
from evalbook.services.cache import Answer, Subject, cached_each
from evalbook.services.caller import Caller
from evalbook.services.compare.paired_test import PairedRuns
from evalbook.services.inspect import scores
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import changes, runs
from evalbook.store.search import standings
from evalbook.store.search.standings import GroupedRun, Standing

QuantileLevels = tuple[float, ...]

_VALUE: Any = float | None
_BYTES_PER_CHARACTER = 5  # Objects take about so much more room than their JSON.


def is_training(split: str | None) -> bool:
    return split is not None and splits.TRAIN in splits.spellings(split)


def values_of(
    caller: Caller, standings: Sequence[Standing | GroupedRun], ranking: Ranking
) -> list[float | None]:
    """The stored value of each run if there is one, and otherwise a computed and cached one."""
    metric, average_by, database = caller.metrics[ranking.metric], ranking.average_by, caller.database
    if metric.stored and not average_by:
        return [standing.value for standing in standings]

    def compute(about: Subject) -> float | None:
        try:
            return scores.one_value(
                StoredColumns.by_seq(database, about[0].seq, about[0].content), metric, average_by
            )
        except (NotFound, Invalid):  # Deleted meanwhile, or without that column.
            return None

    subjects = [[standing] for standing in standings]
    found = cached_each(caller, subjects, ["value", metric.name, average_by], _VALUE, compute)
    if average_by and standings and all(value is None for value in found):
        for name in averaged_columns(average_by):
            StoredColumns.by_seq(database, standings[0].seq).find(name)  # Says so if it is misspelled.
    return found


def levels_of(
    caller: Caller, standings: Sequence[Standing | GroupedRun], ranking: Ranking
) -> list[QuantileLevels]:
    """Each run's quantile levels, if the metric rests on them. Values at other levels are not comparable."""
    if not caller.metrics[ranking.metric].of_quantiles:
        return [()] * len(standings)
    with caller.database.read() as connection:
        found = runs.by_seqs(connection, [standing.seq for standing in standings])
    levels = {run.seq: tuple(run.roles.levels) for run in found}
    return [levels.get(standing.seq, ()) for standing in standings]


def loss_of(value: float | None, levels: QuantileLevels, metric: Metric) -> float:
    """The value on a scale where lower is better, and undefined is worst."""
    return math.inf if value is None else float(metric.loss(value, levels))


def quick_tests(caller: Caller, compared: Sequence[Subject], ranking: Ranking) -> list[QuickTest]:
    """For each two runs, whether they are on one test set, and the p-value of their difference."""
    database = caller.database
    question = CompareQuestion([ranking.metric], average_by=ranking.average_by, metric=ranking.metric)
    last_read: dict[int, tuple[Columns, Pairs]] = {}  # On a board, every duo begins with the same run.

    def compute(both: Subject) -> QuickTest:
        first, second = both
        try:
            if first.seq not in last_read:
                last_read.clear()
                columns: Columns = StoredColumns.by_seq(database, first.seq, first.content)
                last_read[first.seq] = columns, columns.pairs()
            columns, pairs = last_read[first.seq]
            paired = PairedRuns(
                columns,
                StoredColumns.by_seq(database, second.seq, second.content),
                question,
                caller.metrics,
                pairs,
            )
        except Conflict:
            return QuickTest(same_test_set=False, p_value=None)
        except (Invalid, NotFound):
            return QuickTest(same_test_set=True, p_value=None)
        return paired.quick_test()

    return cached_each(caller, compared, ["quick test", question], QuickTest, compute)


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
