"""Tables that arrive as JSON values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from evalbook.errors import Invalid, Unreadable, quoted
from evalbook.formats import kinds
from evalbook.formats.sheet import ReadOptions, Sheet, check_names, check_size
from evalbook.protocol import limits

_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|-?Infinity|NaN', re.DOTALL)
_SEND_LESS = "Send Parquet or CSV, or batches."
_NONE = type(None)
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# Unlike most readers of JSON, it keeps whole numbers of any size exact.
_decode = msgspec.json.Decoder().decode


def load_json(data: bytes | memoryview, what: str = "The body") -> Any:
    """Parses JSON. Python's NaN and Infinity are read as null, so that an error can name their row."""
    _check_json(data)
    try:
        return _decode(data)
    except _NOT_JSON:
        pass
    try:
        repaired = _STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", data)
        return _decode(repaired.removeprefix(b"\xef\xbb\xbf"))
    except _NOT_JSON as error:
        raise Unreadable("invalid_json", f"{what} is not valid JSON: {error}. Correct it.") from None


def _check_json(data: bytes | memoryview) -> None:
    limits.JSON_BYTES.enforce(len(data), "bytes of JSON", _SEND_LESS)
    if len(data) > limits.JSON_PARTS.most:  # An array or object of three bytes takes seventy once read.
        text = bytes(data)
        limits.JSON_PARTS.enforce(text.count(b"{") + text.count(b"["), "opening brackets", _SEND_LESS)


def json_or_text(value: str) -> Any:
    try:
        return _decode(value)
    except _NOT_JSON:
        return value


def from_arrays(actual: list[Any], predicted: list[Any]) -> Sheet:
    """A sheet of two arrays. Rows of several values are the outputs of a multi-output model."""
    columns: dict[str, Any] = {"actual": actual, "predicted": predicted}
    widths = {name: _width(name, rows) for name, rows in columns.items()}
    if (width := max(widths.values())) > 1:
        _check_lengths(columns)
        if min(widths.values()) != width:
            raise Invalid(
                "unequal_lengths",
                f"A row has {widths['actual']} actual and {widths['predicted']} predicted values."
                " Give one of each for every output.",
            )
        columns = {name: [value for row in rows for value in row] for name, rows in columns.items()}
        columns["output"] = pl.Series(np.tile(np.arange(width), len(actual)))
    sheet = from_columns(columns, ReadOptions())
    for name in ("actual", "predicted"):
        if sheet.frame.get_column(name).dtype == pl.String and not all(map(_is_number, columns[name])):
            row, value = next(each for each in enumerate(columns[name]) if not _is_number(each[1]))
            raise Invalid(
                "invalid_number",
                f"At {sheet.cell(name, row)}, {msgspec.json.encode(value).decode()[:80]} is not a number."
                " Send JSON numbers.",
            )
    return sheet


def _is_number(value: object) -> bool:
    return type(value) in (int, float, _NONE)


def _width(name: str, rows: list[Any]) -> int:
    if not rows or not isinstance(rows[0], list):
        return 1
    for row, values in enumerate(rows):
        if not isinstance(values, list) or len(values) != len(rows[0]):
            raise Invalid(
                "unequal_lengths",
                f"Row {row + 1} of `{name}` does not have {len(rows[0])} values as the first does."
                " Give every row one value for each output.",
            )
    return len(rows[0])


def from_rows(rows: Sequence[Any], options: ReadOptions, place_name: str = "row") -> Sheet:
    names: dict[str, Any] = {}
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise Invalid(
                "invalid_table",
                f'Row {index + 1} is not an object. Write each as {{"actual": 4, "predicted": 5}}.',
            )
        names.update(row)
    check_size(len(rows), len(names))
    sheet = from_columns({name: [row.get(name) for row in rows] for name in names}, options)
    sheet.place_name = place_name
    return sheet


def from_lines(data: bytes, options: ReadOptions) -> Sheet:
    _check_json(data)
    limits.JSON_PARTS.enforce(max(data.count(b"\n"), data.count(b"\r")), "lines of JSON", _SEND_LESS)
    lines = {number: line for number, line in enumerate(data.splitlines(), 1) if line.strip()}
    try:
        rows = list(map(_decode, lines.values()))
    except _NOT_JSON:
        rows = [load_json(line, f"Line {number}") for number, line in lines.items()]
    sheet = from_rows(rows, options, "line")
    sheet.places = pl.Series(list(lines), dtype=pl.Int64)
    return sheet


def from_table(pairs: Any, options: ReadOptions) -> Sheet:
    return from_columns(pairs, options) if isinstance(pairs, dict) else from_rows(pairs, options)


def from_columns(columns: Mapping[str, Any], options: ReadOptions) -> Sheet:
    check_size(0, len(columns))
    check_names(list(columns))
    check_size(_check_lengths(columns), len(columns))
    series = [
        _series(name, [None] * len(values) if name in options.ignore else values)
        for name, values in columns.items()
    ]
    return Sheet(pl.DataFrame(series), "dates")


def _check_lengths(columns: Mapping[str, Any]) -> int:
    for name, values in columns.items():
        if not isinstance(values, list | pl.Series):
            raise Invalid("invalid_table", f"Column {quoted(name)} is not an array. Send one value a row.")
    lengths = {len(values): name for name, values in columns.items()}
    if len(lengths) > 1:
        found = " and ".join(f"{quoted(name)} has {n:,}" for n, name in list(lengths.items())[:2])
        raise Invalid("unequal_lengths", f"The columns differ in length: {found} values. Make them equal.")
    return next(iter(lengths), 0)


def _series(name: str, values: list[Any] | pl.Series) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    types = set(map(type, values)) - {_NONE}
    if list in types and all(type(v) is not list or (len(v) == 1 and _is_number(v[0])) for v in values):
        return _series(name, [value[0] if type(value) is list else value for value in values])
    if types & {list, dict}:
        raise kinds.nested(name)
    if types == {int}:
        whole = pl.Series(name, values, dtype=pl.Int64, strict=False)
        if not whole.null_count() or whole.null_count() == values.count(None):
            return whole
        return pl.Series(name, [None if value is None else str(value) for value in values])  # Past 64 bits.
    if types and types <= {int, float}:
        return pl.Series(name, values, dtype=pl.Float64, strict=False)
    if len(types) > 1:
        values = [v if v is None or type(v) is str else msgspec.json.encode(v).decode() for v in values]
    return pl.Series(name, values)
