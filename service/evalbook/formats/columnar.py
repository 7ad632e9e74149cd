"""Parquet and Arrow files."""

import os
import struct
from collections.abc import Callable

import polars as pl

from evalbook.errors import Invalid, Unreadable, quoted
from evalbook.formats import prefixes
from evalbook.formats.archives import check_expanded
from evalbook.formats.arrow_sizes import of_arrow
from evalbook.formats.column_names import find_column
from evalbook.formats.parquet_sizes import of_parquet
from evalbook.formats.sheet import ReadOptions, Sheet, check_cells, check_names, check_size

# Without these, Polars panics on a file that has a zone such as +05:30, or an interval column.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
os.environ.setdefault("POLARS_IMPORT_INTERVAL_AS_STRUCT", "1")
pl.Config.reload_env_vars()

_POLARS_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, struct.error, RecursionError, OverflowError)
_FAILURES = (*_MALFORMED, OSError, *_POLARS_FAILURES)
_LAST_NANOSECOND = 2**63 - 1


def read(data: bytes, kind: str, options: ReadOptions) -> Sheet:
    try:
        size, values, prefixed = of_parquet(data) if kind == "Parquet" else (*of_arrow(data), [])
        check_expanded(size)
        check_cells(values)
        for page in prefixed:
            size += prefixes.repeated_bytes(page)
            check_expanded(size)
        if kind == "Parquet":
            frame = _read_parquet(data, options)
        else:
            frame = pl.read_ipc(data) if data.startswith(b"ARROW1") else pl.read_ipc_stream(data)
    except _FAILURES as error:
        raise Unreadable(
            "unreadable_file",
            f"The file is damaged, or is not whole {kind} ({_first_line(error)}). Check its type; with curl,"
            " send it with --data-binary.",
        ) from None
    check_size(*frame.shape)
    check_names(frame.columns)
    # A dictionary can repeat one long text a million times.
    check_expanded(sum(map(_text_bytes, frame.get_columns())))
    return Sheet(frame)


def _read_parquet(data: bytes, options: ReadOptions) -> pl.DataFrame:
    """An ignored column is never decoded, so it may be of any type."""
    schema = dict(pl.scan_parquet(data).collect_schema())
    ignored = {find_column(name, list(schema)) for name in options.ignore}
    wanted = [name for name in schema if name not in ignored]

    def columns(names: list[str]) -> pl.DataFrame:
        types = {name: schema[name] for name in names}
        return pl.scan_parquet(data, schema=types, extra_columns="ignore").collect()

    try:
        frame = columns(wanted)
    except _POLARS_FAILURES:
        _blame_a_type(columns, {name: schema[name] for name in wanted})
        raise
    # Spark's INT96 times reach to the year 9999, and as nanoseconds they stop at 2262.
    if clipped := [column.name for column in frame if _is_clipped(column)]:
        schema |= dict.fromkeys(clipped, pl.Datetime("us"))
        frame = frame.with_columns(columns(clipped))
    return frame.with_columns(pl.lit(None).alias(name) for name in ignored)


def _blame_a_type(columns: Callable[[list[str]], pl.DataFrame], schema: dict[str, pl.DataType]) -> None:
    for name, dtype in schema.items():
        if dtype.is_nested() or dtype.is_decimal():
            try:
                columns([name])
            except _POLARS_FAILURES:
                raise Invalid(
                    "invalid_column",
                    f"Column {quoted(name)} is of a type that cannot be read. Convert"
                    " it, or leave it out with the option `ignore`.",
                ) from None


def _is_clipped(column: pl.Series) -> bool:
    if column.dtype != pl.Datetime("ns"):
        return False
    nanoseconds = column.to_physical()
    return bool(((nanoseconds == _LAST_NANOSECOND) | (nanoseconds <= -_LAST_NANOSECOND)).any())


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200]


def _text_bytes(column: pl.Series) -> int:
    if isinstance(column.dtype, pl.List | pl.Array):
        return _text_bytes(column.explode())
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return int(column.cat.len_bytes().cast(pl.Int64).sum())
    return int(column.str.len_bytes().cast(pl.Int64).sum()) if column.dtype == pl.String else 0
