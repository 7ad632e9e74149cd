"""Makes the runs' files of an export read as one table, and gives each run's own columns back.

Every file gets `actual` and `predicted`, and a name has one type in all files. DuckDB and Spark ignore
case, and so does this. A file that differs from its run says how in its Parquet metadata.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import polars as pl

from evalbook.cli.export.files import scan
from evalbook.client.whole_files import replacing
from evalbook.errors import Invalid
from evalbook.formats import kinds, writing
from evalbook.protocol.roles import PAIR

_STORED = "evalbook.stored"  # The key in the metadata. It lists the run's own names and kinds.
_RESERVED = (*PAIR, "run_id")
_DTYPES = kinds.DTYPES | {"float32": pl.Float32()}
_KIND_OF = {dtype: kind for kind, dtype in _DTYPES.items()}
_TIME = "%Y-%m-%dT%H:%M:%S%.f"
_EXACT_IN_A_FLOAT = 2**53


class _Column(NamedTuple):
    """A column of a file, and the place of the run's column that it shows."""

    name: str
    source: int
    kind: str


def _noted(path: Path, key: str) -> str | None:
    with path.open("rb") as file:
        return pl.read_parquet_metadata(file).get(key)


def float32(path: Path) -> list[str]:
    """The run's columns that came as float32. Scored ones are in the file as float64."""
    return list(orjson.loads(_noted(path, writing.FLOAT32) or "[]"))


def as_stored(path: Path) -> pl.LazyFrame:
    rows, noted = scan(path), _noted(path, _STORED)
    if noted is None:
        return rows
    shown = _kinds(rows)
    return rows.select(
        _converted(pl.nth(place), shown[place], kind).alias(name)
        for place, (name, kind) in enumerate(orjson.loads(noted))
    )


def align(roles_by_file: Mapping[Path, Mapping[str, Any]]) -> None:
    """Gives all files matching names and types. It rewrites only those that do not fit yet."""
    files = {}
    for path, roles in roles_by_file.items():
        try:
            files[path] = _columns(as_stored(path), roles)
        except (KeyError, ValueError, pl.exceptions.PolarsError):
            detail = f"{path} is damaged or was edited. Delete it, and export again."
            raise Invalid("invalid_export", detail) from None
    namesakes: dict[str, list[tuple[Path, _Column]]] = defaultdict(list)
    for path, columns in files.items():
        for column in columns:
            namesakes[column.name.lower()].append((path, column))
    shared = {name: _shared_kind(found) for name, found in namesakes.items()}
    for path, columns in files.items():
        wanted = {column.name: shared[column.name.lower()] for column in columns}
        if scan(path).collect_schema() != {name: _DTYPES[kind] for name, kind in wanted.items()}:
            _rewrite(path, columns, wanted)


def _kinds(rows: pl.LazyFrame) -> list[str]:
    return [_KIND_OF[dtype] for dtype in rows.collect_schema().dtypes()]


def _columns(stored: pl.LazyFrame, roles: Mapping[str, Any]) -> list[_Column]:
    """The run's columns in their order, then a copy of each of the pair that has another name."""
    names, kind_at = stored.collect_schema().names(), _kinds(stored)
    in_place = {roles[role] for role in PAIR if roles[role].lower() == role}
    taken = set(_RESERVED)
    columns = []
    for place, own_name in enumerate(names):
        name = own_name
        while name.lower() in taken and own_name not in in_place:
            name += "_"
        taken.add(name.lower())
        columns.append(_Column(name, place, kind_at[place]))
    copied = {role: names.index(roles[role]) for role in PAIR if roles[role].lower() != role}
    return columns + [_Column(role, place, kind_at[place]) for role, place in copied.items()]


def _shared_kind(found: list[tuple[Path, _Column]]) -> str:
    """A kind of column that holds each run's values exactly."""

    def every(path: Path, column: _Column, test: pl.Expr) -> bool:
        values = as_stored(path).select(value=pl.nth(column.source))
        return bool(values.select(test.all()).collect().item())

    own_kinds = {column.kind for _, column in found}
    if len(own_kinds) > 1:  # A column without values is exported as text, and fits any kind.
        empty = pl.col("value").is_null()
        if all(every(path, column, empty) for path, column in found if column.kind == "text"):
            own_kinds.discard("text")
    if len(own_kinds) > 1:
        own_kinds = {"float" if each == "float32" else each for each in own_kinds}
    kind = kinds.widest(own_kinds)
    if kind == "float":
        exact = pl.col("value").is_between(-_EXACT_IN_A_FLOAT, _EXACT_IN_A_FLOAT)
        if not all(every(path, column, exact) for path, column in found if column.kind == "int"):
            return "text"
    return "text" if kind.startswith("nanotime") else kind  # Spark refuses a file with nanoseconds.


def _converted(values: pl.Expr, source: str, target: str) -> pl.Expr:
    dtype = _DTYPES[target]
    if source == target:
        return values
    if target == "text" and isinstance(moment := _DTYPES[source], pl.Datetime):
        return values.dt.to_string(_time_format(moment))
    if source == "text" and isinstance(dtype, pl.Datetime):
        return values.str.strptime(dtype, _time_format(dtype))
    if source == "text" and target == "date":
        return values.str.to_date("%Y-%m-%d")
    if source == "text" and target == "bool":
        return values == "true"
    return values.cast(dtype)


def _time_format(dtype: pl.Datetime) -> str:
    return _TIME + ("%:z" if dtype.time_zone else "")


def _rewrite(path: Path, columns: list[_Column], wanted: Mapping[str, str]) -> None:
    stored = as_stored(path)
    noted = orjson.dumps(list(zip(stored.collect_schema().names(), _kinds(stored), strict=True)))
    metadata = {_STORED: noted.decode(), writing.FLOAT32: orjson.dumps(float32(path)).decode()}
    shown = stored.select(
        _converted(pl.nth(source), kind, wanted[name]).alias(name) for name, source, kind in columns
    )
    with replacing(path) as partial:
        shown.sink_parquet(partial, compression="snappy", metadata=metadata)
