"""Picks how to find the runs that pass a search.

Neither database knows how often a field's values occur, or occur together, so short probes choose. Few
matches are listed first. Many are looked up run by run, in the order of the page, which they soon fill.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Dialect,
    Select,
    Text,
    and_,
    bindparam,
    case,
    cast,
    false,
    func,
    intersect,
    literal_column,
    or_,
    select,
    true,
)
from sqlalchemy.types import UserDefinedType

from evalbook.store.models import Run, RunValue

Test = ColumnElement[bool]

# The columns of a table, since statements take longer to build from the attributes of a model.
VALUE = RunValue.__table__.alias("tested").c

_FEW_MATCHES = 2000
_FEW_TO_SORT = 500
_SAMPLE, _FEW_IN_SAMPLE = 1000, 5
_LISTED_PER_LOOK_UP = 5  # So many runs can be listed in the time that looking one up takes.


class _Numbers(UserDefinedType[str]):
    """Numbers with commas between them, written out as a list. `in_` takes a while over each."""

    cache_ok = True

    def literal_processor(self, dialect: Dialect) -> Any:
        return "({})".format


# Built once, since SQLAlchemy works out how to cache each new one.
_NUMBERS = _Numbers()
_SEQ_IN = Run.seq.bool_op("IN")
_MATCHES = select(VALUE.run_seq)
_OF_THE_RUN = VALUE.run_seq == Run.seq


@cache
def _joined(column: str) -> Select[Any]:
    return select(func.aggregate_strings(cast(literal_column(column), Text), " "))


class Planner:
    """Builds the tests of one search, each in the form that will be quickest."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection = connection
        self._project = project
        self._at_most: dict[Test, int] = {}  # For tests that pass only listed runs, all of this project.
        self._listings: dict[Test, Select[Any]] = {}  # For each look-up, the same test as a list.

    def has(self, field: str, *tests: Test) -> Test:
        matches = _MATCHES.where(VALUE.field == field, *tests)
        listing = matches.where(VALUE.project == self._project)
        if (few := self._if_few(listing)) is not None:
            return few
        # The OFFSET keeps PostgreSQL, which takes every text for rare, from listing the matches after all.
        look_up = matches.where(_OF_THE_RUN).offset(0).exists()
        self._listings[look_up] = listing
        return look_up

    def on_column(self, test: Test) -> Test:
        few = self._if_few(select(Run.seq).where(Run.project == self._project, test))
        return test if few is None else few

    def any_of(self, tests: Sequence[Test]) -> Test:
        either = or_(*tests)
        if all(test in self._at_most for test in tests):
            self._at_most[either] = sum(self._at_most[test] for test in tests)
        return either

    def all_of(self, tests: Sequence[Test]) -> Test:
        if not any(test in self._at_most for test in tests):
            tests = self._intersected(tests)
        both = and_(*tests)
        if bounds := [self._at_most[test] for test in tests if test in self._at_most]:
            self._at_most[both] = min(bounds)
        return both

    def in_project(self, column: Any, tests: Sequence[Test]) -> Test:
        """Left out beside a short list, or SQLite would walk the project's whole index to spare a sort."""
        short = any(test in self._at_most and self._at_most[test] <= _FEW_TO_SORT for test in tests)
        return true() if short else column == self._project

    def _intersected(self, tests: Sequence[Test]) -> Sequence[Test]:
        """Tests that many runs pass may together pass few."""
        common = [test for test in tests if test in self._listings]
        if len(common) < 2:
            return tests
        sample = self._sample()
        if self._connection.execute(sample.where(*common).offset(_FEW_IN_SAMPLE).limit(1)).first():
            return tests
        counting = sample.with_only_columns(*(func.count(case((test, 1))) for test in common))
        counts = self._connection.execute(counting).one()
        worth_listing = _LISTED_PER_LOOK_UP * min(counts)
        listed = {test for test, count in zip(common, counts, strict=True) if count <= worth_listing}
        seqs = self._connection.scalars(intersect(*(self._listings[test] for test in listed))).all()
        return [self._one_of(seqs), *(test for test in tests if test not in listed)]

    def _sample(self) -> Select[Any]:
        newest = select(Run.seq).where(Run.project == self._project).order_by(Run.created_at.desc())
        seqs = self._connection.scalars(newest.limit(_SAMPLE)).all()
        return select(Run.seq).select_from(Run).where(self._one_of(seqs))

    def _if_few(self, listing: Select[Any]) -> Test | None:
        # As one text, since fetching so many rows would take longer than finding them.
        joined = _joined(listing.selected_columns[0].name)
        listed = self._connection.scalar(joined.select_from(listing.limit(_FEW_MATCHES + 1).subquery()))
        seqs = listed.split() if listed else []
        return self._one_of(seqs) if len(seqs) <= _FEW_MATCHES else None

    def _one_of(self, seqs: Sequence[int | str]) -> Test:
        """Written out: bound values are limited in number, and PostgreSQL may rerun a subquery per row."""
        listed = bindparam(None, ",".join(map(str, seqs)), _NUMBERS, literal_execute=True)
        test = _SEQ_IN(listed) if seqs else false()
        self._at_most[test] = len(seqs)
        return test
