"""Picks how to find the runs that pass a search.

Neither database knows how often a field's values occur together, so short probes choose. Few matches are
listed first. Many are looked up run by run, in the order of the page, which they soon fill.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, case, false, func, literal_column, or_, select, true
from sqlalchemy.orm import aliased

from evalbook.store.database import Link
from evalbook.store.models import Run, RunValue

Test = ColumnElement[bool]

VALUE = aliased(RunValue, name="tested")

_FEW_MATCHES = 2000
_SAMPLE, _FEW_IN_SAMPLE = 1000, 5
_LISTED_PER_LOOK_UP = 5  # So many runs can be listed in the time that looking one up takes.


class Planner:
    def __init__(self, link: Link, project: str) -> None:
        self._link = link
        self._project = project
        self._short: set[Test] = set()  # Tests that list a few runs, all of this project.
        self._listings: dict[Test, Select[Any]] = {}  # For each look-up, the same test as a list.

    def has(self, field: str, *tests: Test) -> Test:
        matches = select(VALUE.run_seq).where(VALUE.field == field, *tests)
        listing = matches.where(VALUE.project == self._project)
        if (few := self._if_few(listing)) is not None:
            return few
        look_up = matches.where(VALUE.run_seq == Run.seq).exists()
        self._listings[look_up] = listing
        return look_up

    def on_column(self, test: Test) -> Test:
        few = self._if_few(select(Run.seq).where(Run.project == self._project, test))
        return test if few is None else few

    def any_of(self, tests: Sequence[Test]) -> Test:
        return self._noted(or_(*tests), short=self._short.issuperset(tests))

    def all_of(self, tests: Sequence[Test]) -> Test:
        """Tests that many runs pass may together pass few."""
        short = not self._short.isdisjoint(tests)
        common = [test for test in tests if test in self._listings]
        if short or len(common) < 2 or self._often_together(common):
            return self._noted(and_(*tests), short=short)
        (counts,) = self._link.query(self._sampled(*(func.count(case((test, 1))) for test in common)))
        worth_listing = _LISTED_PER_LOOK_UP * min(counts)
        listed = [test for test, count in zip(common, counts, strict=True) if count <= worth_listing]
        listing = self._listings[listed[0]]
        for test in listed[1:]:
            listing = self._listings[test].where(VALUE.run_seq.in_(_as_written(listing)))
        rest = (test for test in tests if test not in set(listed))
        return self._noted(and_(Run.seq.in_(_as_written(listing)), *rest), short=True)

    def in_project(self, column: Any, tests: Sequence[Test]) -> Test:
        """Left out beside a short list, or SQLite would walk the project's whole index to spare a sort."""
        return column == self._project if self._short.isdisjoint(tests) else true()

    def _if_few(self, listing: Select[Any]) -> Test | None:
        rows = self._link.query(listing.limit(_FEW_MATCHES + 1))
        if len(rows) > _FEW_MATCHES:
            return None
        # Written out, since a long `where` could pass the limit on bound values.
        seqs = ",".join(str(int(seq)) for (seq,) in rows)
        return self._noted(
            Run.seq.bool_op("IN")(literal_column(f"({seqs})")) if rows else false(), short=True
        )

    def _noted(self, test: Test, *, short: bool) -> Test:
        if short:
            self._short.add(test)
        return test

    def _often_together(self, tests: Sequence[Test]) -> bool:
        return bool(self._link.query(self._sampled(Run.seq).where(*tests).offset(_FEW_IN_SAMPLE).limit(1)))

    def _sampled(self, *columns: Any) -> Select[Any]:
        newest = select(Run.seq).where(Run.project == self._project).order_by(Run.created_at.desc())
        return select(*columns).select_from(Run).where(Run.seq.in_(_as_written(newest.limit(_SAMPLE))))


def _as_written(listing: Select[Any]) -> Select[Any]:
    """An OFFSET keeps PostgreSQL from turning a list back into look-ups."""
    return listing.offset(0).correlate(None)
