"""From a sheet to a table of actuals: the columns that name a row, and its value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from evalbook.errors import Invalid, listed, quoted
from evalbook.formats.column_names import find_column, squeezed
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.ingest import keys, roles
from evalbook.ingest.table import prepare
from evalbook.out_of_core import joins
from evalbook.protocol.roles import USUAL_NAMES, Roles
from evalbook.wording import counted

_NO_RUNS = " No run with ids is on this dataset yet, so check its name."


@dataclass(frozen=True)
class Actuals:
    """A checked table of actuals: each key is there once, with a finite value."""

    frame: pl.DataFrame
    key: list[str]
    output: str | None
    actual: str
    is_float32: bool
    notes: list[str]


def in_key_order(names: Sequence[str], output: str | None = None) -> list[str]:
    """So that the order in which a run or a post names its columns does not matter."""
    return sorted(names, key=lambda name: (name == output, squeezed(name)))


def prepare_actuals(
    sheet: Sheet, options: ReadOptions, on: Sequence[str], like: Roles | None, extra: Sequence[str] = ()
) -> Actuals:
    """`like` is the roles of a run on the dataset. Columns that are not needed are not looked at."""
    names = sheet.frame.columns
    if not len(sheet.frame):
        raise _empty()
    asked = options.columns
    if on:
        key, output = in_key_order(list(dict.fromkeys(find_column(name, names) for name in on))), None
    else:
        key, output = _key(names, asked.get("id"), asked.get("output"), like)
    free = [name for name in names if name not in (*key, *extra)]
    if asked.get("actual"):
        actual = find_column(asked["actual"], names)
    else:
        actual = roles.only_fit("actual", free, names, None)
    if actual in key:
        raise Invalid(
            "invalid_roles", f"Column {quoted(actual)} is both `actual` and an id. Name two columns."
        )
    # The values are checked as predictions are in a run that waits for its actuals.
    columns = {**dict.fromkeys(USUAL_NAMES, ""), "id": key, "predicted": actual}
    others = [name for name in free if name != actual]
    table = prepare(
        sheet, replace(options, columns=columns, ignore=others, actuals="dataset"), any_layout=True
    )
    if not len(table.frame):
        raise _empty()
    frame = _without_repeats(table.frame.select(*key, actual, *extra), key, actual)
    notes = table.notes
    if table.dropped:
        notes.append(f"Left out {counted(table.dropped, 'row')} without a value.")
    if repeats := len(table.frame) - len(frame):
        notes.append(f"Left out {counted(repeats, 'exact repeat')} of earlier rows.")
    return Actuals(frame, key, output, actual, actual in table.float32, notes)


def _empty() -> Invalid:
    return Invalid("empty", "The table has no actuals. Send at least one id with its actual.")


def _key(
    names: Sequence[str], ids: Sequence[str] | None, output: str | None, like: Roles | None
) -> tuple[list[str], str | None]:
    def present(name: str) -> bool:
        return squeezed(name) in map(squeezed, names)

    if not ids:
        if like and all(map(present, like.id)):
            ids = like.id
        elif present("id") and not (like and len(like.id) > 1):
            ids = ["id"]
        else:
            known = f" The dataset's runs have the ids {listed(like.id)}." if like else _NO_RUNS
            raise Invalid(
                "missing_column",
                f"No columns say which row an actual is for; the table has {listed(names)}.{known} Name the"
                " columns with the option `id`, or match on other columns of the runs with `on`.",
            )
    if output is None and (like is None or like.output):
        output = next(filter(present, [like.output, "output"] if like and like.output else ["output"]), None)
    found = Roles(
        id=list(dict.fromkeys(find_column(name, names) for name in ids)),
        output=find_column(output, names) if output else None,
    )
    if like and like.output and len(found.key) < len(like.key) and not found.output and output is None:
        raise Invalid(
            "missing_column",
            f"The dataset's runs have several outputs, in column {quoted(like.output)}. Add that column, or"
            " name it with the option `output`.",
        )
    return in_key_order(found.key, found.output), found.output


def _without_repeats(frame: pl.DataFrame, key: list[str], actual: str) -> pl.DataFrame:
    row_keys = keys.row_keys([frame[name] for name in key])
    if not joins.has_repeats(row_keys):
        return frame
    _, first, group = np.unique(row_keys, return_index=True, return_inverse=True)
    values = frame[actual].to_numpy()
    differing = np.flatnonzero(values != values[first][group])
    if len(differing):
        row = int(differing[0])
        raise Invalid(
            "duplicate_id",
            f"The id {listed(frame.select(key).row(row))} has the actuals {values[first[group[row]]]} and"
            f" {values[row]}. Send one value for each id, or tell the rows apart with `on`.",
        )
    return frame[np.sort(first)]
