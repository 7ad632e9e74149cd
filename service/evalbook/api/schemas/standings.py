"""Schemas for the questions about many runs."""

from marshmallow import fields

from evalbook.api.schemas import fields as f
from evalbook.api.schemas.queries import Averaged, Confidence, Deciding, Rows, field_list, page_size
from evalbook.protocol import limits


class _ManyRuns(Rows, Deciding, Averaged):
    limit = page_size(limits.RUNS_PAGE, 1000, "entries")


class LeaderboardQuery(_ManyRuns, Confidence):
    boards = page_size(limits.RUNS_PAGE, 50, "boards")
    entries = f.choice(
        "latest", "all", about="Each name's latest version, or every run.", load_default="latest"
    )
    group_by = field_list(
        limits.SORT_FIELDS, "Rank the sets of runs that share these, such as `params.depth`."
    )


class SummaryQuery(_ManyRuns):
    group_by = field_list(limits.SORT_FIELDS, "Such as `name` or `params.depth`.", load_default=["name"])


class HistoryQuery(_ManyRuns, Confidence):
    name = f.text(about="Default: every name.")
    cursor = fields.String(metadata=f.described("The `next` of the page before, for older points."))
