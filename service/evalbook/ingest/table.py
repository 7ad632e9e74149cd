"""From a sheet to a checked table: roles found, cells typed, every pair whole."""

import math
from dataclasses import dataclass, field, replace

import polars as pl

from evalbook.domain.run import FileOrigin
from evalbook.errors import Invalid, quoted
from evalbook.formats import kinds
from evalbook.formats.column_names import find_column, squeezed
from evalbook.formats.sheet import ReadOptions, Sheet, first_true
from evalbook.formats.text import dates, numbers, totals
from evalbook.ingest import long_text, roles
from evalbook.protocol import limits
from evalbook.protocol.roles import LABELS, NOT_NEGATIVE, Roles
from evalbook.protocol.values import out_of_range


@dataclass(frozen=True)
class Table:
    """Pairs that are ready to store, with types and roles. The only gap is a pending row's actual."""

    frame: pl.DataFrame
    roles: Roles
    dropped: int  # How many rows were left out for a missing value.
    notes: list[str]  # What the sender should know about how it was read.
    readings: dict[str, str]  # Choices made in reading it, which all batches of a run must share.
    float32: list[str]  # The columns that came as float32, and have been widened.
    origin: FileOrigin | None
    repeats: str | None  # The option, which only the whole run can act on.
    excess_text: dict[str, list[int]] = field(default_factory=dict)  # Of the columns with long text.

    @property
    def pending(self) -> int:
        """How many rows wait for their actual."""
        return self.frame[self.roles.actual].null_count()


def prepare(sheet: Sheet, options: ReadOptions, *, any_layout: bool = False) -> Table:
    """Check a sheet and make a table of it. It may have no rows, which suits a batch but not a run.

    `any_layout` is for a table whose meaning is not in doubt, such as a run that is imported.
    """
    if not sheet.frame.width:
        raise no_pairs(0)
    ignored = {find_column(name, sheet.frame.columns) for name in options.ignore}
    given = sheet.frame.get_columns()
    columns = {column.name: kinds.normalise(column) for column in given if column.name not in ignored}
    narrow = [column.name for column in given if column.dtype == pl.Float32]
    excess_text = _check_text_lengths(sheet, columns)
    if options.actuals:
        options = _with_room_for_actuals(columns, len(sheet.frame), options)
    found, line_input = _find_roles(columns, options)
    if options.actuals and not found.id:
        raise Invalid(
            "missing_column",
            "Actuals that come later find their rows by id, and the table has none. Add a column `id`, or"
            " name the columns with the option `id`.",
        )

    normal = list(columns.values())
    sheet.replace_columns(given, normal)
    if sheet.text_holds != "text":
        sheet.text = sheet.frame
    numeric = [name for name in dict.fromkeys([*found.scored, *found.scales, line_input]) if name in columns]
    columns |= _typed(sheet, found, numeric, options)
    if options.line and line_input:
        predicted = columns[line_input].cast(pl.Float64) * options.line["slope"] + options.line["intercept"]
        columns[found.predicted] = predicted.alias(found.predicted)
    for name in (*found.scored, *found.scales):
        if name and (columns[name].dtype != pl.Float64 or columns[name].n_chunks() > 1):
            columns[name] = columns[name].cast(pl.Float64).rechunk()
    if options.actuals:
        columns[found.actual] = columns[found.actual].fill_nan(None)
    scored = found.scored
    sheet.replace_columns(normal, [_blank_as_null(each, name in scored) for name, each in columns.items()])

    if sheet.text_holds == "anything" and not options.actuals:
        totals.settle_sums(sheet, [found.actual, found.predicted], options)
    dropped = _drop_incomplete(sheet, found, options)
    _check_roles(sheet, found)
    if not any_layout:
        roles.refuse_misleading_names(sheet.frame, found, options)
    if found.time and len(sheet.frame):
        sheet.readings["times"] = _time_reading(sheet.frame[found.time])
    for name, dtype in sheet.frame.schema.items():
        if dtype.is_temporal():
            zone = "with" if getattr(dtype, "time_zone", None) else "without"
            sheet.readings[f"column {quoted(name)}"] = f"times {zone} a time zone"
    float32 = [name for name in narrow if name in columns and sheet.frame[name].dtype == pl.Float64]
    return Table(
        sheet.frame,
        found,
        dropped,
        sheet.notes,
        sheet.readings,
        float32,
        sheet.origin,
        options.repeats,
        excess_text,
    )


def type_whole_column(
    text: pl.Series, roles: Roles, separator: str | None, options: ReadOptions
) -> pl.Series:
    """A text file's column, other than a scored one, as `prepare` would type it."""
    sheet = Sheet(text.to_frame(), "anything", separator)
    return _blank_as_null(_typed(sheet, roles, [], options)[text.name], scored=False)


def no_pairs(dropped: int) -> Invalid:
    cause = f"All {dropped:,} rows lack a value, so none is left" if dropped else "The pairs are empty"
    return Invalid("empty", f"{cause}. Send at least one actual and its prediction.")


def _with_room_for_actuals(columns: dict[str, pl.Series], rows: int, options: ReadOptions) -> ReadOptions:
    """Only a column that is named as the actual, or called so, is taken. A y or a target may be a feature."""
    asked = options.columns
    if asked.get("actual"):
        return options
    predicted = squeezed(asked.get("predicted") or "")
    name = next((name for name in columns if squeezed(name) == "actual" != predicted), None)
    if name is None:
        name = "actual"
        while name in columns:
            name += "_value"
        columns[name] = pl.repeat(None, rows, dtype=pl.Float64, eager=True).alias(name)
    return replace(options, columns={**asked, "actual": name})


def _find_roles(columns: dict[str, pl.Series], options: ReadOptions) -> tuple[Roles, str | None]:
    """The roles, and the column that a `line` computes the predictions from, if one was given."""
    asked = dict(options.columns)
    names = list(columns)
    line_input = None
    if options.line:
        line_input = find_column(options.line["x"], names)
        asked["predicted"] = _name_for_line(asked, columns)
        names.append(asked["predicted"])
    return roles.resolve(names, asked), line_input


def _time_reading(column: pl.Series) -> str:
    kind = kinds.kind_of(column)
    if kind in kinds.NUMBERS:
        return "numbers"
    if kind in kinds.MOMENTS:
        return "dates"
    return kind


def _name_for_line(asked: dict[str, object], columns: dict[str, pl.Series]) -> str:
    if asked.get("predicted"):
        raise Invalid("invalid_roles", "A `line` stands in place of `predicted`. Give only one of them.")
    name = "predicted"
    while name in columns:
        name += "_line"
    return name


def _check_text_lengths(sheet: Sheet, columns: dict[str, pl.Series]) -> dict[str, list[int]]:
    """The `excess_bytes` of each column, taken before typing, since a finish may turn one back into text."""
    excess_text = {}
    for name, column in columns.items():
        if column.dtype != pl.String or not any(beyond := long_text.excess_bytes(column)):
            continue
        if (column.str.len_bytes() > limits.CELL_CHARS.most).any():
            lengths = column.str.len_chars()
            row = lengths.arg_max() or 0
            limits.CELL_CHARS.enforce(lengths[row], f"characters at {sheet.cell(name, row)}", "Shorten it.")
        long_text.check(name, beyond, len(column))
        excess_text[name] = beyond
    return excess_text


def _typed(sheet: Sheet, found: Roles, numeric: list[str], options: ReadOptions) -> dict[str, pl.Series]:
    """The text columns that turn out to hold something else."""
    texts = {column.name: column for column in sheet.frame.get_columns() if column.dtype == pl.String}
    for name in numeric:
        kind = kinds.kind_of(sheet.frame.get_column(name))
        if kind not in (*kinds.NUMBERS, "text", "empty"):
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
        if guess and name not in numeric:
            whole = _integers(column)
            if whole is not None:
                typed[name] = whole
    # Labels are never read as decimals, because 1.10 and 1.1 are two different ids.
    labels = set(found.labelling) - {found.time}
    optional = [name for name in texts if guess and name not in {*numeric, *labels, *typed}]
    typed |= numbers.read_numbers(sheet, [name for name in numeric if name in texts], optional, options)
    for name, column in texts.items():
        if name in typed:
            continue
        if name == found.time:
            typed[name] = _time(sheet, column, options)
        else:
            typed[name] = _other(sheet, column, options)
        dates.refuse_mixed_zones(sheet, column, typed[name])
    return typed


def _integers(column: pl.Series) -> pl.Series | None:
    """The column as integers, if that changes the form of no cell."""
    for part in (column.head(50), column):
        whole = part.cast(pl.Int64, strict=False)
        if whole.null_count() > part.null_count():
            return None
    return None if column.str.contains(r"^(?:\+|-0|0.)").any() else whole


def _other(sheet: Sheet, column: pl.Series, options: ReadOptions) -> pl.Series:
    """A text column as booleans or dates if it holds them, or else as it is."""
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
    if moments is not None:
        return moments
    misfits = dates.misfits(column) if sheet.text_holds != "text" else None
    if misfits is not None and (row := first_true(misfits)) is not None:
        sheet.notes.append(
            f"Column {quoted(column.name)} was kept as text. On {sheet.place(row)}, {quoted(column[row])} is"
            " not a date like the others. Correct it to slice by date or to see a history."
        )
    return column


def _time(sheet: Sheet, column: pl.Series, options: ReadOptions) -> pl.Series:
    """The time column in a form whose order is the order in time."""
    for reading in (dates.read_dates(sheet, column, options), _integers(column)):
        if reading is not None:
            return reading
    if column.str.contains(dates.PERIOD).all():
        return column
    misfits = dates.misfits(column)
    if misfits is None:
        misfits = dates.parse_iso(column).is_null() & dates.parse_periods(column).is_null()
    row = first_true(misfits & column.is_not_null()) or 0
    raise Invalid(
        "invalid_time",
        f"At {sheet.cell(column.name, row)}, {quoted(column[row])} cannot be put in time order. Write"
        " the column as numbers or as dates like 2026-01-31, or leave the option `time` empty.",
    )


def _blank_as_null(column: pl.Series, scored: bool) -> pl.Series:
    """One form for a missing value, so that equal tables have equal bytes."""
    if scored:
        return column
    if column.dtype == pl.Float64 and math.isnan(column.sum()):
        column = column.fill_nan(None)
    blank = column.null_count() == len(column)
    return pl.Series(column.name, dtype=pl.Null).extend_constant(None, len(column)) if blank else column


def _drop_incomplete(sheet: Sheet, found: Roles, options: ReadOptions) -> int:
    complete = None
    for name in found.scored:
        column = sheet.frame.get_column(name)
        if not column.null_count() and math.isfinite(column.sum()):
            continue
        finite = column.is_finite().fill_null(bool(options.actuals) and name == found.actual)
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
    for role in NOT_NEGATIVE:
        name = getattr(found, role)
        if name and sheet.frame[name].dtype != pl.Null:
            column = sheet.frame[name]
            row = first_true(out_of_range(column))
            if row is not None:
                raise Invalid(
                    f"invalid_{role}",
                    f"At {sheet.cell(name, row)}, the {role} is {column[row]:g}. A {role} must be finite"
                    " and not negative.",
                )
    for name in found.labelling:
        if sheet.frame[name].null_count():
            roles_held = [role for role in LABELS if getattr(found, role) == name]
            role = roles_held[0] if roles_held else "id"
            raise Invalid(
                "missing_value",
                f"At {sheet.cell(name, first_true(sheet.frame[name].is_null()) or 0)}, the {role} is"
                f" missing. Fill it in, or leave the option `{role}` empty to do without that role.",
            )
