"""Files of pairs: read by the server's own table code, and sent as Arrow in batches."""

import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from evalbook.cli.common import given, pairs_of, say
from evalbook.client import Client
from evalbook.client.inputs import frames
from evalbook.client.results import Run
from evalbook.client.transport import Piece
from evalbook.errors import Invalid, Problem, quoted
from evalbook.formats import files
from evalbook.formats.column_names import find_column
from evalbook.formats.sheet import ReadOptions, Sheet, header_line
from evalbook.ingest.table import Table, no_pairs, prepare
from evalbook.protocol import limits, progress
from evalbook.protocol.roles import OPTIONAL, USUAL_NAMES
from evalbook.protocol.values import is_level
from evalbook.wording import printable


@dataclass(frozen=True)
class _Batch:
    """A slice of a file's rows, which is read only when it is packed."""

    rows: pl.LazyFrame
    columns: Mapping[str, Any]

    def pack(self, labels: Mapping[str, Any]) -> list[Piece]:
        file = io.BytesIO()
        # The oldest layout copies each text, so a slice does not carry its whole column's buffers.
        self.rows.collect().write_ipc(file, compat_level=pl.CompatLevel.oldest())
        # Roles were settled here, so the server must take no others by their usual names.
        columns = {**dict.fromkeys(USUAL_NAMES, ""), "id": [], **self.columns}
        return [frames.header({**labels, "columns": columns}), file.getbuffer()]


def send(
    client: Client, labels: dict[str, Any], rows: pl.LazyFrame, count: int, columns: Mapping[str, Any]
) -> Run:
    sample = rows.head(1000).collect()
    size = frames.batch_rows(max(8 * sample.width, int(sample.estimated_size()) // max(1, len(sample))))
    batches = [_Batch(rows.slice(start, size), columns) for start in range(0, count, size)]
    return client.log_batches(labels, batches, strict=True)


def as_float32(rows: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
    """Narrows columns that came as float32 again, unless one has taken finer values since."""
    for name in names:
        column = pl.nth(rows.collect_schema().names().index(name))  # A name could be read as a pattern.
        if rows.select((column.cast(pl.Float32).cast(pl.Float64) == column).all()).collect().item():
            rows = rows.with_columns(column.cast(pl.Float32))
    return rows


def log_table(
    client: Client,
    labels: dict[str, Any],
    table: Table,
    tell: Callable[[str], None] = say,
    file: str | None = None,
) -> Run:
    """`file` is named in what is told, for a command that reads several."""
    tell(printable(_taken(table, file)))
    for note in table.notes:
        say(note)
    run = send(
        client,
        labels | given({"dropped": table.dropped, "repeats": table.repeats}),
        as_float32(table.frame.lazy(), table.float32),
        len(table.frame),
        table.roles.named(),
    )
    for note in run.get("notes") or ():
        if note not in table.notes:
            say(note)
    if table.origin:
        run["file"] = asdict(table.origin)
    return run


def _taken(table: Table, file: str | None) -> str:
    """Which sheet, header and columns, so that a wrong choice is seen at once."""
    parts = []
    if table.origin and table.origin.sheet:
        parts.append(f"sheet {quoted(table.origin.sheet)}")
    if table.origin:
        parts.append(f"header on line {table.origin.header}" if table.origin.header else "no header")
    parts += [f"{role}={columns}" for role, columns in table.roles.named().items()]
    source = f" from {file}" if file else ""
    return f"Taken{source}: {', '.join(parts)}"


def read(path: str, reading: Mapping[str, Any], predicted: Sequence[str]) -> list[Table]:
    """One table for each of the `predicted` columns, without the others."""
    said = given(dict(reading))
    columns = {role: said.pop(role) for role in ("actual", *OPTIONAL) if role in said}
    columns["quantiles"] = _quantiles(said.pop("quantile", ()))
    if columns["quantiles"] and len(predicted) > 1:
        raise Invalid(
            "invalid_roles",
            "--quantile names one model's column, and each --predicted would get it. Give one --predicted"
            " at a time, with its own --quantile.",
        )
    if "header" in said:
        said["header"] = header_option(said["header"])
    options = ReadOptions(columns | ({"predicted": predicted[0]} if predicted else {}), **said)
    tables = []
    with opened(path, options) as sheet:
        chosen = [find_column(name, sheet.frame.columns) for name in predicted]
        for name in chosen or [""]:
            others = [*options.ignore, *(other for other in chosen if other != name)]
            own = replace(options, columns=columns | ({"predicted": name} if name else {}), ignore=others)
            table = prepare(replace(sheet, notes=list(sheet.notes), readings={}), own)
            if not len(table.frame):
                raise no_pairs(table.dropped)
            tables.append(table)
    return tables


@contextmanager
def opened(path: str, options: ReadOptions) -> Iterator[Sheet]:
    """The cells of a file or of standard input. A problem that is raised in the block names the file."""
    try:
        with progress.shown("Reading the file"), limits.reading_own_file():
            source = sys.stdin.buffer.read if path == "-" else Path(path).read_bytes
            yield files.read(source(), None, options)
    except Problem as problem:
        raise type(problem)(problem.code, f"{path}: {problem.detail}") from None


def header_option(text: str) -> int | str:
    try:
        return header_line(text)
    except ValueError as error:
        raise Invalid("invalid_parameter", f"--header: {error}") from None


def _quantiles(entries: tuple[str, ...]) -> dict[str, str]:
    levels = pairs_of(entries, "--quantile")
    try:
        if all(is_level(repr(float(level))) for level in levels):
            return levels
    except ValueError:
        pass
    raise Invalid("invalid_roles", "A quantile's level must be between 0 and 1, as in --quantile 0.1=q10.")


def stem(path: str) -> str:
    return Path(path.removesuffix(".gz").removesuffix(".zip")).stem
