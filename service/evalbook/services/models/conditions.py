"""Takes a `where` apart: what it asks of runs, and what of rows."""

from collections.abc import Collection, Sequence

from evalbook.errors import Invalid
from evalbook.expressions import grammar, literals
from evalbook.expressions.tree import Expression, Junction, fields_of
from evalbook.metrics.registry import Catalogue
from evalbook.pair_queries import stacking
from evalbook.services.caller import Caller
from evalbook.store import runs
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


def split_for(
    caller: Caller, where: str | None, names: Sequence[str]
) -> tuple[list[Expression], list[Expression]]:
    """The same for the rows of some models, whose columns count as those of `name@all` do."""
    if not where:
        return [], []
    with caller.database.read() as reader:
        columns = runs.newest_columns(reader, caller.project, names, runs.on(caller.split, caller.dataset))
    # Among all models, one with such a column must not keep the others from being chosen.
    return split(where, caller.metrics, columns if names else columns - {"name", "dataset", "split"})


def _all_of(tree: Expression) -> list[Expression]:
    if isinstance(tree, Junction) and tree.kind == "and":
        return [each for part in tree.parts for each in _all_of(part)]
    return [tree]


def written(parts: Sequence[Expression]) -> str | None:
    return " and ".join(map(literals.write_filter, parts)) or None
