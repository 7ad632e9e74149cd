"""The choice of dates on a model's page. It is kept in the page's filter, which every panel obeys."""

from contextlib import suppress
from datetime import date, timedelta

from flask import g, redirect, request, url_for
from werkzeug import Response

from evalbook import times
from evalbook.errors import Invalid
from evalbook.expressions.literals import write_field, write_value
from evalbook.expressions.tree import Condition, Expression
from evalbook.services.models import conditions, table
from evalbook.services.models.table import ModelTable
from evalbook.services.models.table_columns import time_column
from evalbook.web.helpers import current_caller, here

_DAY = timedelta(1)


class Dates:
    """The first and last day that the page's filter keeps, and links to other days."""

    def __init__(self, model: ModelTable) -> None:
        self._model, self._column = model, time_column(model.parts)[0]
        self.newest = times.day(max(part.extent.last for part in model.parts))
        self.first: date | None = None
        self.last: date | None = None
        where = request.args.get("where")
        self._rest = where and f"({where})"
        with suppress(Invalid):  # The filter's own box says what is wrong with it.
            stored = {name for part in model.parts for name in part.layout.columns}
            names = {self._column, *({"time"} - stored)}
            of_runs, of_rows = conditions.split(where, g.caller.metrics, stored)
            self._rest = conditions.written([*of_runs, *(p for p in of_rows if not self._take(p, names))])

    def _take(self, part: Expression, names: set[str]) -> bool:
        """Whether this part of the filter is one end of a range of days, which is then noted."""
        if not (isinstance(part, Condition) and part.field in names and not part.negated):
            return False
        with suppress(ValueError, OverflowError):
            if part.test == ">=" and not self.first:
                self.first = date.fromisoformat(str(part.values[0]))
                return True
            if part.test == "<" and not self.last:
                self.last = date.fromisoformat(str(part.values[0])) - _DAY
                return True
        return False

    def link(self, first: date | None = None, last: date | None = None, also: str | None = None) -> str:
        """This page with other dates, and the rest of its filter."""
        column = write_field(self._column)
        tests = [
            self._rest if also is None else also,
            f"{column} >= {write_value(first)}" if first else None,
            f"{column} < {write_value(last + _DAY)}" if last and last < date.max else None,
        ]
        address = here(where=" and ".join(filter(None, tests)) or None, first=None, last=None)
        page = url_for("run_pages.one_run", run=(request.view_args or {})["run"])
        return f"{page}?{address.rpartition('?')[2]}#dates"

    def since(self, day: str, also: str | None = None) -> str:
        return self.link(date.fromisoformat(day), also=also)

    def newest_days(self, count: int) -> str:
        return self.link(date.fromordinal(max(self.newest.toordinal() - count + 1, 1)))


def choose(run: str) -> Response:
    """Turns the form's two days into the page's filter."""
    model = table.find(current_caller(), run)
    if not isinstance(model, ModelTable):
        raise Invalid("invalid_parameter", "Dates are chosen on a model's page. Open one from Models.")
    try:
        first, last = (
            date.fromisoformat(day) if (day := request.args.get(end)) else None for end in ("first", "last")
        )
    except ValueError:
        raise Invalid("invalid_parameter", "A date cannot be read. Write it as in 2026-01-31.") from None
    if first and last and first > last:
        first, last = last, first
    return redirect(Dates(model).link(first, last))
