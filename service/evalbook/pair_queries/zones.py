"""A time without a zone is no instant, so it cannot name the same row as a time that has one."""

from collections.abc import Sequence

from evalbook.errors import Conflict, quoted
from evalbook.formats import kinds
from evalbook.formats.text import dates
from evalbook.pair_queries.columns import Columns


def refuse_mixed(a: Columns, in_a: Sequence[str], b: Columns, in_b: Sequence[str], otherwise: str) -> None:
    """For the columns that two tables are matched on. `otherwise` is a second way out."""
    for name_a, name_b in zip(in_a, in_b, strict=False):
        of_a = zoning(a, name_a)
        of_b = zoning(b, name_b) if of_a else set()
        if of_b and of_a != of_b:
            sides = [f"{quoted(name_a)} in {quoted(a.title)}", f"{quoted(name_b)} in {quoted(b.title)}"]
            zoned, bare = sides if True in of_a and False in of_b else sides[::-1]
            raise Conflict(
                "zones_differ",
                f"The times of {zoned} have a time zone, and those of {bare} have none, so rows could be"
                " paired hours apart. Give both their zone, as in 2026-01-31T09:00+09:00 or with pandas'"
                f" `tz_localize`, or give neither{otherwise}.",
            )


def zoning(columns: Columns, name: str) -> set[bool]:
    """Whether a column's times have a zone. It is empty if there are no times, and text can have both."""
    kind = columns.kind(name)
    if kind != "text":
        return {kind in kinds.ZONED} if kind in kinds.MOMENTS else set()
    cells = columns.series(name, 0)
    return set(cells.filter(cells.str.contains(dates.ISO)).str.contains(dates.ZONED).unique())
