"""Takes a `where` apart: what it asks of runs, and what of rows."""

from collections.abc import Collection, Sequence

from evalbook.errors import Invalid
from evalbook.expressions import grammar, literals
from evalbook.expressions.tree import Expression, Junction, fields_of
from evalbook.metrics.registry import Catalogue
from evalbook.pair_queries import stacking
from evalbook.store.search.filters import COLUMNS


def split(
    where: str | None, catalogue: Catalogue, columns: Collection[str] = ()
) -> tuple[list[Expression], list[Expression]]:
    """The conditions on runs, and those on rows. A name among `columns` means that column of the rows."""

    def is_run_field(name: str) -> bool:
        is_known = name in (*COLUMNS, "unit", "note") or name.startswith("metrics.") or name in catalogue
        return stacking.is_label(name) or (is_known and name not in columns)

    parts: dict[bool, list[Expression]] = {True: [], False: []}
    for part in _all_of(grammar.parse(where)) if where and where.strip() else ():
        about_runs = set(map(is_run_field, fields_of(part))) or {False}
        if len(about_runs) > 1:
            raise Invalid(
                "invalid_where",
                "`where` joins a field of runs and a column of rows with `or`. Join them with `and`.",
            )
        parts[about_runs.pop()].append(part)
    return parts[True], parts[False]


def _all_of(tree: Expression) -> list[Expression]:
    if isinstance(tree, Junction) and tree.kind == "and":
        return [each for part in tree.parts for each in _all_of(part)]
    return [tree]


def written(parts: Sequence[Expression]) -> str | None:
    return " and ".join(map(literals.write_filter, parts)) or None
