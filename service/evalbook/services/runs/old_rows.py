"""Keeps rows from before the day of a name's pruning out of it. They could no longer replace their like."""

from datetime import date

from evalbook import times
from evalbook.domain.run import DailySums, Run
from evalbook.errors import Conflict, quoted
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.days import DailyScan


def days_of(run: Run, daily: DailySums) -> list[date]:
    """The days in UTC on which the run has rows."""
    return [day or times.day(run.labels.evaluated_at) for day in daily.days]


def refuse_new(run: Run, whole: Columns, pruned_before: date | None) -> None:
    """For a run that has just been scored."""
    if pruned_before:
        refuse(run, (run.sums and run.sums.daily) or DailyScan(whole, 0).finish(), pruned_before)


def refuse(run: Run, daily: DailySums, pruned_before: date | None) -> None:
    if pruned_before and (first := min(days_of(run, daily))) < pruned_before:
        raise Conflict(
            "pruned",
            f"{quoted(run.name)} was pruned before {pruned_before}, and the run has rows from {first}, which"
            " its history could then count twice. Leave out the older rows, or use another name.",
        )
