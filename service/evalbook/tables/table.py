"""From a sheet to a checked table: roles found, cells typed, every pair whole."""

import math
from dataclasses import dataclass

import polars as pl

from evalbook.errors import Invalid, quoted
from evalbook.formats import kinds
from evalbook.formats.column_names import find_column
from evalbook.formats.sheet import ReadOptions, Sheet, first_true
from evalbook.formats.text import dates, numbers, totals
from evalbook.protocol import limits
from evalbook.protocol.roles import Roles
from evalbook.tables import roles

# Periods such as 2024-03, 2024Q1 and 2024-W09, whose order as text is their order in time.
_PERIOD = r"^[0-9]{4}(?:-[0-9]{2}|-?Q[1-4]|-?[WM][0-9]{2})$"


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    roles: Roles
    dropped: int
    notes: list[str]
    readings: dict[str, str]


def prepare(sheet: Sheet, options: ReadOptions) -> Table:
    """The result may have no rows, which suits a batch but not a whole run."""
    if not sheet.frame.width:
        raise no_pairs(0)
    ignored = {find_column(name, sheet.frame.columns) for name in options.ignore}
    columns = {c.name: kinds.normalise(c) for c in sheet.frame.get_columns() if c.name not in ignored}
    _check_text_lengths(sheet, columns)
    asked, x = dict(options.columns), None
    if options.line:
        x = find_column(options.line["x"], list(columns))
        asked["predicted"] = _name_for_line(asked, columns)
    found = roles.resolve([*columns, *([asked["predicted"]] if x else [])], asked)
    sheet.frame = pl.DataFrame(list(columns.values()))
    numeric = [name for name in dict.fromkeys([*found.scored, found.scale, x]) if name in columns]
    columns |= _typed(sheet, found, numeric, options)
    if options.line and x:
        predicted = columns[x].cast(pl.Float64) * options.line["slope"] + options.line["intercept"]
        columns[found.predicted] = predicted.alias(found.predicted)
    for name in (*found.scored, *filter(None, [found.scale])):
        columns[name] = columns[name].cast(pl.Float64).rechunk()
    sheet.frame = pl.DataFrame([_blank_as_null(c, c.name in found.scored) for c in columns.values()])
    if sheet.text_holds == "anything":
        totals.settle_sums(sheet, [found.actual, found.predicted], options)
    dropped = _drop_incomplete(sheet, found, options)
    _check_roles(sheet, found)
    if found.time and len(sheet.frame):
        kind = kinds.kind_of(sheet.frame[found.time])
        sheet.readings["times"] = (
            "numbers" if kind in kinds.NUMBERS else "dates" if kind in kinds.MOMENTS else kind
        )
    return Table(sheet.frame, found, dropped, sheet.notes, sheet.readings)


def no_pairs(dropped: int) -> Invalid:
    cause = f"All {dropped:,} rows lack a value, so none is left" if dropped else "The pairs are empty"
    return Invalid("empty", f"{cause}. Send at least one actual and its prediction.")


def _name_for_line(asked: dict[str, object], columns: dict[str, pl.Series]) -> str:
    if asked.get("predicted"):
        raise Invalid("invalid_roles", "A `line` stands in place of `predicted`. Give only one of them.")
    name = "predicted"
    while name in columns:
        name += "_line"
    return name


def _check_text_lengths(sheet: Sheet, columns: dict[str, pl.Series]) -> None:
    for name, column in columns.items():
        if column.dtype == pl.String and (column.str.len_bytes() > limits.CELL_CHARS.most).any():
            lengths = column.str.len_chars()
            row = lengths.arg_max() or 0
            limits.CELL_CHARS.enforce(lengths[row], f"characters at {sheet.cell(name, row)}", "Shorten it.")


def _typed(sheet: Sheet, found: Roles, numeric: list[str], options: ReadOptions) -> dict[str, pl.Series]:
    """The text columns that turn out to hold something else."""
    texts = {column.name: column for column in sheet.frame.get_columns() if column.dtype == pl.String}
    for name in numeric:
        if (kind := kinds.kind_of(sheet.frame[name])) not in (*kinds.NUMBERS, "text", "empty"):
            raise Invalid(
                "invalid_number",
                f"Column {quoted(name)} holds {'booleans' if kind == 'bool' else 'dates'}, not numbers."
                " Convert it, or name another column.",
            )
    if not texts:
        return {}
    typed: dict[str, pl.Series] = {}
    guess = sheet.text_holds == "anything"
    for name, column in texts.items():
        if guess and name not in numeric and (whole := _integers(column)) is not None:
            typed[name] = whole
    # 1.10 and 1.1 are two ids, so only a column of plain integers is an id's number.
    labels = set(found.labelling) - {found.time}
    optional = [name for name in texts if guess and name not in {*numeric, *labels, *typed}]
    typed |= numbers.read_numbers(sheet, [name for name in numeric if name in texts], optional, options)
    for name, column in texts.items():
        if name not in typed:
            typed[name] = (
                _time(sheet, column, options) if name == found.time else _other(sheet, column, options)
            )
    return typed


def _integers(column: pl.Series) -> pl.Series | None:
    """The column as integers, if that changes the form of no cell."""
    for part in (column.head(50), column):
        whole = part.cast(pl.Int64, strict=False)
        if whole.null_count() > part.null_count():
            return None
    return None if column.str.contains(r"^(?:\+|-0|0.)").any() else whole


def _other(sheet: Sheet, column: pl.Series, options: ReadOptions) -> pl.Series:
    moments = None
    if sheet.text_holds == "dates":
        moments = dates.read_iso(column)
    elif sheet.text_holds == "anything":
        if all(part.str.contains("(?i)^(?:true|false)$").all() for part in (column.head(50), column)):
            return column.str.to_lowercase() == "true"
        try:
            moments = dates.read_dates(sheet, column, options)
        except Invalid as ambiguous:
            sheet.notes.append(f"Column {quoted(column.name)} was kept as text. {ambiguous}")
    return column if moments is None else moments


def _time(sheet: Sheet, column: pl.Series, options: ReadOptions) -> pl.Series:
    for reading in (dates.read_dates(sheet, column, options), _integers(column)):
        if reading is not None:
            return reading
    if column.str.contains(_PERIOD).all():
        return column
    row = first_true(dates.parse_iso(column).is_null() & column.is_not_null()) or 0
    raise Invalid(
        "invalid_time",
        f"At {sheet.cell(column.name, row)}, {quoted(column[row])} cannot be put in time order. Write"
        " the column as numbers or as dates like 2026-01-31, or leave the option `time` empty.",
    )


def _blank_as_null(column: pl.Series, scored: bool) -> pl.Series:
    """One form for a missing value, so that equal tables have equal bytes."""
    if scored:
        return column
    column = column.fill_nan(None) if column.dtype == pl.Float64 else column
    blank = column.null_count() == len(column)
    return pl.Series(column.name, dtype=pl.Null).extend_constant(None, len(column)) if blank else column


def _drop_incomplete(sheet: Sheet, found: Roles, options: ReadOptions) -> int:
    complete = None
    for name in found.scored:
        column = sheet.frame[name]
        if not column.null_count() and math.isfinite(column.sum()):
            continue
        finite = column.is_finite().fill_null(False)
        row = first_true(~finite)
        if row is not None and options.missing != "drop":
            raise Invalid(
                "missing_value",
                f"At {sheet.cell(name, row)}, the value is missing or not finite. Correct it, or leave"
                " such rows out with the option `missing=drop`.",
            )
        complete = finite if complete is None else complete & finite
    if complete is None:
        return 0
    sheet.keep(complete)
    return len(complete) - len(sheet.frame)


def _check_roles(sheet: Sheet, found: Roles) -> None:
    for role in ("weight", "scale"):
        name = getattr(found, role)
        if name and sheet.frame[name].dtype != pl.Null:
            column = sheet.frame[name]
            if (row := first_true((column < 0) | column.is_infinite())) is not None:
                raise Invalid(
                    f"invalid_{role}",
                    f"At {sheet.cell(name, row)}, the {role} is {column[row]:g}. A {role} must be finite"
                    " and not negative.",
                )
    for name in found.labelling:
        if sheet.frame[name].null_count():
            role = next(
                r for r in ("group", "time", "output", "id") if getattr(found, r) == name or r == "id"
            )
            raise Invalid(
                "missing_value",
                f"At {sheet.cell(name, first_true(sheet.frame[name].is_null()) or 0)}, the {role} is"
                f" missing. Fill it in, or leave the option `{role}` empty to do without that role.",
            )
