"""Pairs posted actuals with the rows of runs, and sees to it that an id names one row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evalbook.domain.actuals import Post
from evalbook.domain.digests import digest
from evalbook.domain.run import Run
from evalbook.errors import Conflict, quoted
from evalbook.formats import kinds
from evalbook.formats.column_names import squeezed
from evalbook.out_of_core.chunked import Floats
from evalbook.out_of_core.groupings import Codes
from evalbook.pair_queries import zones
from evalbook.pair_queries.columns import Columns
from evalbook.protocol import splits
from evalbook.services.actuals import reading

OTHER_WAYS = ". If the stored one is wrong, undo the post or delete the run, or use another dataset"


@dataclass(frozen=True)
class Match:
    """The rows of a run that a post has actuals for, and the post's row for each."""

    run: Run
    columns: Columns
    rows: Codes
    posted: Codes


class Posted:
    """A post with its values."""

    def __init__(self, post: Post, columns: Columns) -> None:
        self.post, self.columns = post, columns
        self.ids = reading.ids_of(columns, post.key)
        self.lookup = reading.Lookup(self.ids)
        self.values = columns.floats(post.actual)
        # For each row that is a correction, the value that it superseded.
        has_previous = post.previous in columns.names
        self.previous = columns.floats(post.previous) if has_previous else np.full(columns.n, np.nan)
        self._found: dict[str, tuple[Codes, Codes]] = {}

    def match(self, run: Run, columns: Columns) -> Match | None:
        key = reading.key_columns(columns, self.post.on)
        if key is None:
            return None
        content = digest(columns.content(key))
        if content not in self._found:
            self._found[content] = self.lookup.find(reading.ids_of(columns, key))
        rows, posted = self._found[content]
        return Match(run, columns, rows, posted) if len(rows) else None

    def describe(self, row: int) -> str:
        return self.columns.describe_row(row)


def check_zones(post: Post, posted: Columns, run: Columns) -> None:
    key = reading.key_columns(run, post.on) or []
    if len(key) == len(post.key):
        zones.refuse_mixed(run, key, posted, post.key, OTHER_WAYS)


def is_for(post: Post, split: str | None) -> bool:
    return post.split is None or (split or "") in splits.spellings(post.split)


def same(first: Floats, second: Floats, *, as_float32: bool = False) -> NDArray[np.bool_]:
    """Whether two actuals are one value, which may have passed through text with 15 digits."""
    with np.errstate(all="ignore"):
        equal: NDArray[np.bool_] = np.abs(first - second) <= 1e-14 * np.abs(first)
        if as_float32:
            narrow = first.astype(np.float32)
            equal |= (narrow == second.astype(np.float32)) & np.isfinite(narrow)
    return equal


def is_float32(columns: Columns) -> bool:
    return columns.roles.actual in columns.layout.float32


def ambiguity(posted: Posted, matches: Sequence[Match]) -> Conflict | None:
    """The refusal for an id that these runs hold in two splits, at two times or for two outputs."""
    seen: dict[str, tuple[NDArray[np.int64], Codes]] = {}
    compared: set[str] = set()
    for number, match in enumerate(matches):
        columns = match.columns
        key = reading.key_columns(columns, posted.post.on) or []
        aspects: dict[str, tuple[NDArray[np.int64], str, str]] = {}
        if split := match.run.labels.split:
            code = int(digest(splits.spellings(split.lower()))[:15], 16)
            fix = f"Say which the post is for, as in split={split}."
            aspects["split"] = np.full(len(match.rows), code), "in different splits", fix
        for aspect, name, what in _telling_columns(columns):
            content = digest([aspect, columns.content([*key, name])])
            if name not in key and content not in compared:
                compared.add(content)
                on = "&".join(f"on={each}" for each in (*key, name))
                fix = f"Add the column {quoted(name)} to the post, and match on it too: {on}."
                aspects[aspect] = reading.ids_of(columns, [name])[match.rows], what, fix
        for aspect, (values, what, fix) in aspects.items():
            size = len(posted.ids)
            known, holder = seen.setdefault(aspect, (np.zeros(size, dtype=np.int64), np.full(size, -1)))
            new = holder[match.posted] < 0
            known[match.posted[new]], holder[match.posted[new]] = values[new], number
            differing = match.posted[known[match.posted] != values]
            if len(differing):
                row = int(differing[0])
                return ambiguous(posted, row, matches[holder[row]].run, match.run, what, fix)
    return None


def meaning_of_ids(run: Run, columns: Columns, on: Sequence[str]) -> str:
    """A digest of all that `ambiguity` looks at."""
    telling = _telling_columns(columns)
    names = [*(reading.key_columns(columns, on) or ()), *(name for _, name, _ in telling)]
    return digest([run.labels.split, telling, columns.content(names)])


def ambiguous(posted: Posted, row: int, first: Run, second: Run, what: str, fix: str) -> Conflict:
    holders = " and ".join(dict.fromkeys(quoted(run.reference) for run in (first, second)))
    return Conflict(
        "ambiguous_id",
        f"The {posted.describe(row)} names more than one row: it is in {holders} {what}. {fix}",
    )


def _telling_columns(columns: Columns) -> list[tuple[str, str, str]]:
    """The columns in which two rows with one id must agree: what each tells, its name, and words for it."""
    roles = columns.roles
    dated = [name for name in columns.names if columns.kind(name) in kinds.MOMENTS]
    found = []
    if roles.time:
        found.append(("time", roles.time, "at different times"))
    for name in [roles.time] if roles.time else dated if len(dated) == 1 else []:
        found.append((f"column {squeezed(name)}", name, "at different times"))
    if roles.output:
        found.append(("output", roles.output, "for different outputs"))
    return found
