"""The few kinds of column that evalbook keeps."""

from collections.abc import Iterable

import polars as pl

from evalbook.errors import Invalid, quoted

DTYPES: dict[str, pl.DataType] = {
    "float": pl.Float64(),
    "int": pl.Int64(),
    "bool": pl.Boolean(),
    "text": pl.String(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
    "datetime_utc": pl.Datetime("us", "UTC"),
    "nanotime": pl.Datetime("ns"),
    "nanotime_utc": pl.Datetime("ns", "UTC"),
    "empty": pl.Null(),
}
NUMBERS = ("int", "float")
MOMENTS = ("date", "datetime", "datetime_utc", "nanotime", "nanotime_utc")
ZONED = ("datetime_utc", "nanotime_utc")

_DAYS_OF_YEARS_1_TO_9999 = (-719_162, 2_932_896)
_UUID_BYTES = 16
_UUID_GROUPS = ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12))


def kind_of(column: pl.Series) -> str:
    dtype = column.dtype
    return next(kind for kind, known in DTYPES.items() if known == dtype)


def as_typed(column: pl.Series) -> pl.Series:
    """Each float32 as the shortest decimal that means it: 0.1, and not 0.10000000149011612."""
    return column.cast(pl.String).cast(pl.Float64) if column.dtype == pl.Float32 else column


def normalise(column: pl.Series) -> pl.Series:
    """A column of any Arrow type as one of ours, with the same values."""
    dtype = column.dtype
    if dtype in (pl.Float64, pl.Int64, pl.Boolean, pl.String, pl.Null):
        return column
    if isinstance(dtype, pl.List | pl.Array):
        lists = column.arr.to_list() if isinstance(dtype, pl.Array) else column
        if (lists.list.len() <= 1).all():
            return normalise(lists.list.first())
    if dtype.is_integer():
        narrow = column.cast(pl.Int64, strict=False)
        return narrow if narrow.null_count() == column.null_count() else column.cast(pl.String)
    if isinstance(dtype, pl.Decimal) and dtype.scale == 0:
        return normalise(column.cast(pl.Int128))
    if dtype.is_numeric():
        return column.cast(pl.Float64)
    if isinstance(dtype, pl.Date | pl.Datetime):
        return _moments(column)
    if isinstance(dtype, pl.Duration):
        return column.dt.total_seconds(fractional=True)
    if isinstance(dtype, pl.Categorical | pl.Enum | pl.Time):
        return column.cast(pl.String)
    if dtype == pl.Binary and (column.bin.size() == _UUID_BYTES).all():
        return _as_uuids(column)
    raise nested(column.name)


def _as_uuids(column: pl.Series) -> pl.Series:
    digits = column.bin.encode("hex").cast(pl.Binary)
    groups = [pl.first().bin.slice(start, length).cast(pl.String) for start, length in _UUID_GROUPS]
    return digits.to_frame().select(pl.concat_str(groups, separator="-")).to_series()


def nested(name: str) -> Invalid:
    return Invalid(
        "invalid_column",
        f"Column {quoted(name)} holds lists, objects or bytes, and a cell must be one number, text,"
        " boolean or date. Flatten it, or leave it out with the option `ignore`.",
    )


def _moments(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    per_day = 1
    if isinstance(dtype, pl.Datetime):
        per_day = 86_400 * {"ms": 10**3, "us": 10**6, "ns": 10**9}[dtype.time_unit]
    if not (column.to_physical() // per_day).is_between(*_DAYS_OF_YEARS_1_TO_9999).all():
        raise Invalid(
            "invalid_column",
            f"Column {quoted(column.name)} has a date outside the years 1 to 9999. Check its unit.",
        )
    if not isinstance(dtype, pl.Datetime):
        return column
    finer = dtype.time_unit == "ns" and (column.to_physical() % 1000 != 0).any()
    if dtype.time_zone:  # The stored numbers are in UTC whatever the zone, which may be only an offset.
        column = column.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
    return column if finer else column.dt.cast_time_unit("us")


def widest(kinds: Iterable[str]) -> str:
    """The kind that can hold a column whose batches were read as these kinds."""
    found = set(kinds) - {"empty"}
    if not found:
        return "empty"
    if len(found) == 1:
        return found.pop()
    if found <= set(NUMBERS):
        return "float"
    return max(found, key=MOMENTS.index) if found <= set(MOMENTS) else "text"
