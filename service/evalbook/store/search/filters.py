"""Turns a parsed `where` into SQL over runs."""

import math
from collections.abc import Sequence
from typing import Any, get_args

from sqlalchemy import Connection, Double, and_, cast, false, func, not_, or_, select

from evalbook.domain.run import Status
from evalbook.errors import Invalid, listed, nearest, quoted, unknown
from evalbook.expressions import literals
from evalbook.expressions.tree import ORDERINGS, Condition, Expression, Junction, Value, nodes
from evalbook.metrics.registry import Catalogue
from evalbook.protocol import splits
from evalbook.protocol.labels import exact
from evalbook.store.models import Name, Run
from evalbook.store.search import values
from evalbook.store.search.plans import VALUE, Planner, Test

COLUMNS = {
    **dict.fromkeys(("id", "project", "name", "status", "fingerprint", "dataset", "split"), "text"),
    **dict.fromkeys(("version", "n", "dropped", "pending", "revision", "step"), "number"),
    **dict.fromkeys(("evaluated_at", "created_at"), "time"),
}
_FEW_NAMES = 50


class SearchFields:
    """The fields that can be searched in one project, and tests on them."""

    def __init__(self, connection: Connection, project: str, metrics: Catalogue) -> None:
        self.connection = connection
        self.project = project
        self.plan = Planner(connection, project)
        stored = [metric.name for metric in metrics.values() if metric.stored]
        self._kinds = COLUMNS | dict.fromkeys(stored, "number") | {"unit": "text", "note": "text"}
        self._metrics = metrics
        self._greatest: dict[str, float] = {}  # Of each param or tag that was named and that some run has.

    def resolve(self, name: str) -> str:
        name = name.removeprefix("metrics.")
        if name in self._metrics and self._metrics[name].stored:
            self._kinds[name] = "number"  # Most coverages are not listed.
        if name in self._kinds:
            return name
        if name in self._metrics:
            raise Invalid(
                "unknown_field",
                f"{quoted(name)} is computed on request, so runs cannot be searched or sorted by it."
                f" Rank them with /leaderboard?metric={name}.",
            )
        labelled = name.startswith(("params.", "tags."))
        if labelled and (greatest := values.greatest(self.connection, self.project, name)) is not None:
            self._greatest[name] = greatest
            return name
        known = [field for field in values.fields(self.connection, self.project) if "." in field]
        if not labelled:
            same_key = [field for field in known if field.partition(".")[2] in (name, name.partition(".")[2])]
            raise unknown("field", name, same_key or [*self._kinds, *known], most=30)
        # A key that no run has yet is no mistake, unless it is nearly one that some run has.
        by_key = {field.partition(".")[2]: field for field in known}
        if close := nearest(name.partition(".")[2], by_key, cutoff=0.75):
            raise Invalid(
                "unknown_field", f"No run has {quoted(name)}. Did you mean {quoted(by_key[close])}?"
            )
        return name

    def to_group_by(self, name: str) -> str:
        """A param that no run has would pool all runs in one blank group."""
        name = self.resolve(name)
        if name in self._kinds or name in self._greatest:
            return name
        known = values.fields(self.connection, self.project)
        if not known:  # Nor are there any runs to group.
            return name
        labels = [field for field in known if "." in field]
        raise Invalid(
            "unknown_field",
            f"No run has {quoted(name)}, so runs cannot be grouped by it."
            f" Use one of {listed(['name', 'dataset', 'step', *labels], 30)}.",
        )

    def test(self, tree: Expression) -> Test:
        if isinstance(tree, Junction):
            parts = [*map(self.test, tree.parts)]
            return self.plan.all_of(parts) if tree.kind == "and" else self.plan.any_of(parts)
        if not isinstance(tree, Condition):
            at = max(getattr(node, "at", 1) for node in nodes(tree))
            raise Invalid(
                "invalid_where",
                f"At character {at}, `where` must compare a field of runs with a value. Text takes"
                " single quotes, as in name = 'ridge'. Arithmetic works only on pairs.",
            )
        field = self.resolve(tree.field)
        kind = self._kinds.get(field, "text" if field.startswith("tags.") else None)
        wanted = [_literal(tree, kind, value) for value in tree.values]
        if field == "status" and tree.test == "in" and (wrong := set(wanted) - {*get_args(Status)}):
            raise Invalid(
                "invalid_where",
                f"Unknown status {quoted(min(wrong))}. Use one of {listed(get_args(Status))}.",
            )
        if field == "name" and tree.test in ("like", "ilike"):
            # Names are far fewer than runs.
            test = _compare(Name.name, tree.test, wanted)
            names = select(Name.name).where(
                Name.project == self.project, not_(test) if tree.negated else test
            )
            found = self.connection.scalars(names.limit(_FEW_NAMES + 1)).all()
            if len(found) <= _FEW_NAMES:
                return self.plan.on_column(Run.name.in_(found) if found else false())
        if field in COLUMNS:
            return self.plan.on_column(_on_column(field, tree, wanted))
        if tree.test == "null":
            return self.plan.has(field) if tree.negated else ~self.plan.has(field)
        if field in self._greatest and kind is None and tree.test not in ("like", "ilike"):
            self._refuse_numbers_as_text(field, tree.test, tree.values)
            self._refuse_text_for_numbers(field, tree.test, tree.values)
        if tree.test == "in":
            test = _is_one_of(wanted)
            return self.plan.has(field, not_(test) if tree.negated else test)
        # Only a value of the same kind has an order, so no other passes, negated or not.
        is_text = isinstance(wanted[0], str)
        test = _compare(VALUE.text if is_text else VALUE.number, tree.test, wanted)
        same_kind = VALUE.kind == "text" if is_text else VALUE.number < math.inf
        return self.plan.has(field, same_kind, not_(test) if tree.negated else test)

    def _refuse_numbers_as_text(self, field: str, test: str, wanted: Sequence[Value]) -> None:
        """Params that come from a command line or another tracker are text, which no number would find."""
        numbers = [each for each in wanted if isinstance(each, int | float) and not isinstance(each, bool)]
        if not numbers or self._greatest[field] < math.inf:
            return
        for text in values.numerals(self.connection, self.project, field):
            number = _as_number(text)
            if number is None:
                continue
            # Where runs have both 9 and '9', `=` is how one tells them apart.
            if test != "in" or (number in numbers and text not in wanted and not self._has(field, number)):
                written = literals.write_value(text)
                raise Invalid(
                    "invalid_where",
                    f"{quoted(field)} holds numbers as text, such as {written}, which a test against a number"
                    " would pass over. Log or edit the param as a number, or list the texts, as in"
                    f" {field} in ({written}).",
                )

    def _refuse_text_for_numbers(self, field: str, test: str, wanted: Sequence[Value]) -> None:
        quoted_numbers = {text: _as_number(text) for text in wanted if isinstance(text, str)}
        if not set(quoted_numbers.values()) - {None}:
            return
        stored = values.numerals(self.connection, self.project, field)
        for text, number in quoted_numbers.items():
            if number is None or number in wanted or text in stored:
                continue
            if self._has(field, number) if test == "in" else self._greatest[field] < math.inf:
                raise literals.mismatch(field, "numbers, which take no quotes", text)

    def _has(self, field: str, number: float) -> bool:
        return values.has_number(self.connection, self.project, field, number)


def on_text_columns(tree: Expression) -> Test:
    """For a filter that `SearchFields` has accepted, and that names only text columns. It has no plan."""
    if isinstance(tree, Junction):
        return (and_ if tree.kind == "and" else or_)(*map(on_text_columns, tree.parts))
    return _on_column(tree.field, tree, list(tree.values)) if isinstance(tree, Condition) else false()


def _on_column(field: str, condition: Condition, wanted: list[Any]) -> Test:
    if field == "split" and condition.test == "in":
        wanted = sorted({word for each in wanted for word in splits.spellings(each)})
    column = getattr(Run, field)
    test: Test = column.is_(None) if condition.test == "null" else _compare(column, condition.test, wanted)
    return not_(test) if condition.negated else test


def _as_number(text: str) -> float | None:
    """Not one beyond 64 bits, which is always stored as text."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if abs(number) < 2**63 and "_" not in text else None


def _literal(condition: Condition, kind: str | None, value: Value) -> Any:
    field = condition.field
    if kind in ("number", "time") and condition.test in ("like", "ilike"):
        raise literals.mismatch(field, "no text", value)
    if kind == "time":
        return literals.read_time(field, value)
    if kind == "number" and type(value) not in (int, float):
        raise literals.mismatch(field, "numbers", value)
    if kind == "text" and not isinstance(value, str):
        raise literals.mismatch(field, "text, which takes single quotes", value)
    if type(value) is int and abs(value) >= 2**63:
        # No column holds such a number, and a param that large is kept exactly.
        return exact(value) if kind is None and condition.test == "in" else float(value)
    return value


def _compare(column: Any, test: str, wanted: list[Any]) -> Test:
    found: Test
    if float in map(type, wanted) and column is not VALUE.number:
        column, wanted = cast(column, Double), [float(each) for each in wanted]
    if test == "in":
        found = column.in_(wanted)
    elif test == "like":
        found = column.like(wanted[0], escape="\\")
    elif test == "ilike":
        # ASCII only, which is all that lower() changes in SQLite.
        found = func.lower(column).like(wanted[0].encode().lower().decode(), escape="\\")
    else:
        found = ORDERINGS[test](column, wanted[0])
    return found


def _is_one_of(wanted: list[Value]) -> Test:
    by_kind: dict[str, list[tuple[float, str | None]]] = {}
    for kind, number, text in map(values.typed, wanted):
        by_kind.setdefault("" if text is None else kind, []).append((number, text))
    tests: list[Test] = []
    for kind, entries in by_kind.items():
        test: Test = VALUE.number.in_({number for number, _ in entries})
        if kind:
            texts = [text or "" for _, text in entries]
            test &= VALUE.prefix.in_([text[: values.PREFIX_CHARS] for text in texts])
            if not all(map(values.is_told_by_prefix, texts)):
                test = and_(test, VALUE.kind == kind, VALUE.text.in_(texts))
        tests.append(test)
    return or_(*tests)
