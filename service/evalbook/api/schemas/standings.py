"""Schemas for the questions about many runs."""

from marshmallow import fields

from evalbook.api.schemas import fields as f
from evalbook.api.schemas.queries import (
    Averaged,
    By,
    Confidence,
    Deciding,
    Rows,
    Zoned,
    field_list,
    page_size,
)
from evalbook.protocol import limits


class _ManyRuns(Rows, Deciding, Averaged):
    limit = page_size(limits.RUNS_PAGE, 1000, "entries")


class LeaderboardQuery(_ManyRuns, Confidence, By):
    baseline = f.text(limits.REFERENCE_CHARS, "A name, a set's key or a run. Gives each entry's `skill`.")
    boards = page_size(limits.RUNS_PAGE, 50, "boards")
    entries = f.choice(
        "latest", "all", about="Each name's latest version, or every run.", load_default="latest"
    )
    group_by = field_list(
        limits.SORT_FIELDS, "Rank the sets of runs that share these, such as `params.depth`."
    )


class SummaryQuery(_ManyRuns):
    group_by = field_list(limits.SORT_FIELDS, "Such as `name` or `params.depth`.", load_default=["name"])


class TimelineFields(Zoned):
    every = f.choice("day", "week", "month", "quarter", about="Pools the rows into calendar periods.")
    x = f.choice("evaluated_at", "step", about="What orders the runs. `step` gives a learning curve.")
    by = f.text(limits.REFERENCE_CHARS, "A column of the rows. Each of its values gets a series.")


class HistoryQuery(_ManyRuns, Confidence, TimelineFields):
    name = field_list(limits.COLUMNS, "One or several. Default: every name.")
    cursor = fields.String(metadata=f.described("The `next` of the page before, for older points."))
