"""What can be told of a row that has no actual yet."""

from collections.abc import Callable

import numpy as np

from evalbook.errors import Invalid
from evalbook.expressions import grammar, literals
from evalbook.expressions.tree import Expression, Junction, fields_of
from evalbook.out_of_core import chunked
from evalbook.out_of_core.chunked import Subset
from evalbook.pair_queries.columns import Columns
from evalbook.pair_queries.selection import matching


def pending_rows(columns: Columns, where: str | None) -> Subset:
    """The pending rows that pass `where`, or may once their actuals have come."""

    def is_known(name: str) -> bool:
        try:
            return columns.stored_fields.get(columns.find(name)) not in (None, columns.roles.actual)
        except Invalid:  # In a comparison, only the other side may have it.
            return False

    tree = _loosened(grammar.parse(where), is_known) if where and where.strip() else None
    rows = matching(columns, literals.write_filter(tree) if tree else None)
    waits = chunked.mapped(np.isnan, columns.numbers(columns.roles.actual))
    return chunked.narrowed(rows, waits)


def _loosened(tree: Expression, is_known: Callable[[str], bool]) -> Expression | None:
    """The filter with every test of a field that is not known taken to pass. None if all rows pass then."""
    if not isinstance(tree, Junction):
        return tree if all(map(is_known, fields_of(tree))) else None
    parts = [part for each in tree.parts if (part := _loosened(each, is_known))]
    if not parts or (tree.kind == "or" and len(parts) < len(tree.parts)):
        return None
    return Junction(tree.kind, tuple(parts))
