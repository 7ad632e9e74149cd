"""The rows and sums of some runs on each day: those that are stored, or else computed once and cached."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from evalbook.domain.run import DailySums, Run, RunHandle
from evalbook.metrics.partition import Partition
from evalbook.metrics.registry import Metric
from evalbook.metrics.scorer import Scan, Scorer
from evalbook.out_of_core.chunked import FEW_ROWS, Subset
from evalbook.pair_queries import slicing
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.days import DailyScan
from evalbook.protocol import limits
from evalbook.services.cache import Subject, cached_each
from evalbook.services.caller import Caller
from evalbook.services.inspect.scores import summed_terms, sums_key
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import scores


class SomeRows(NamedTuple):
    """Some of a run's stored rows, pending ones too. `digest` names them in the cache."""

    digest: str
    read: Callable[[], Subset | None]


def of_runs(
    caller: Caller, runs: Sequence[Run], metrics: Sequence[Metric], only: Mapping[int, SomeRows] | None = None
) -> dict[int, DailySums]:
    """By `seq`, in UTC, with the means of those metrics that are built from means.

    `only` has the rows that count, for each run of which not all do.
    """
    only = only or {}
    found = stored(caller, [run for run in runs if run.seq not in only], metrics)
    lacking, by_seq = [run for run in runs if run.seq not in found], {run.seq: run for run in runs}

    def compute(about: Subject) -> DailySums:
        run = by_seq[about[0].seq]
        rows = only[run.seq].read() if run.seq in only else None
        return computed(StoredColumns.with_pending(caller.database, run), run.pending, metrics, rows)

    if lacking:
        asked = ["days", [metric.name for metric in metrics]]
        details = [only[run.seq].digest if run.seq in only else None for run in lacking]
        subjects, are_large = [[run] for run in lacking], sum(r.n for r in lacking) > FEW_ROWS * len(lacking)
        answers = cached_each(caller, subjects, asked, DailySums, compute, details, side_by_side=are_large)
        found |= {run.seq: daily for run, daily in zip(lacking, answers, strict=True)}
    return found


def stored(caller: Caller, runs: Sequence[RunHandle], metrics: Sequence[Metric]) -> dict[int, DailySums]:
    """Of the runs that have them for all these metrics."""
    keys = {sums_key(metric) for metric in metrics if summed_terms(metric)}
    with caller.database.read() as connection:
        found = scores.daily_sums(connection, [run.seq for run in runs], keys)
    return {seq: daily for seq, daily in found.items() if len(daily.means) == len(keys)}


def computed(
    whole: Columns, pending: int, metrics: Sequence[Metric], rows: Subset | None, zone: str = "UTC"
) -> DailySums:
    """From the pairs. A run with too many days and outputs gets its counts, and no means."""
    days, pairs = DailyScan(whole, pending, rows, zone), whole.pairs()
    summed = {sums_key(metric): (metric, terms) for metric in metrics if (terms := summed_terms(metric))}
    scorer = Scorer(pairs, Partition(whole.n, pairs.weight, rows=days.scored))
    if not (summed and scorer.partition.size):
        daily = days.finish()
        daily.means = dict.fromkeys(summed, b"")
        return daily
    outputs = slicing.by_value(whole.stored(whole.roles.output)) if whole.roles.output else None
    Scan([scorer]).run(*days.plan(scorer, summed, outputs, limits.SLICES.most))
    return days.finish()
