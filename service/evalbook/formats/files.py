"""Reads an uploaded file of any accepted format into a sheet."""

import gzip
import io
import re
import zlib

import polars as pl

from evalbook.errors import Unreadable, UnsupportedType
from evalbook.formats import records, sizes
from evalbook.formats.sheet import ReadOptions, Sheet, check_names, check_size
from evalbook.protocol import limits

# The format that each media type stands for. None leaves it to the file's first bytes.
MEDIA_TYPES = {
    "text/csv": None,
    "text/tab-separated-values": None,
    "application/vnd.apache.parquet": "Parquet",
    "application/vnd.apache.arrow.file": "Arrow",
    "application/vnd.apache.arrow.stream": "Arrow",
    "application/x-ndjson": "JSON",
    "application/jsonl": "JSON",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "application/gzip": None,
    "application/octet-stream": None,
}
_MAGIC = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff\xff\xff\xff": "Arrow", b"PK\x03\x04": "xlsx"}
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?(?:(?:```|//|#).*)?\s*(?P<list>\[\s*)?\{\s*"')
_JSON_COLUMNS = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"[^"]*"\s*:\s*\[[^\]]*,')


def read(data: bytes, media_type: str | None, options: ReadOptions) -> Sheet:
    data = decompress(data)
    kind = _format_of(data, media_type)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise UnsupportedType(
            "unsupported_media_type", "This is an xls or a locked workbook. Save it as xlsx or CSV."
        )
    if kind in ("Parquet", "Arrow"):
        return _read_columnar(data, kind)
    if kind == "JSON":
        return _read_json(data, options)
    if kind == "xlsx":
        from evalbook.formats import workbook

        return workbook.read(data, options)
    from evalbook.formats import delimited

    return delimited.read(data, options)


def _format_of(data: bytes, media_type: str | None) -> str | None:
    """A file's signature counts for more than its media type. None means delimited text."""
    for magic, kind in _MAGIC.items():
        if data.startswith(magic):
            return kind
    declared = MEDIA_TYPES.get(media_type or "")
    if declared:
        return declared
    return "JSON" if _JSON_START.match(data) else None


def decompress(data: bytes) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    expanded = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while piece := stream.read(limits.MIB):
                expanded.write(piece)
                _check_expanded(expanded.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise Unreadable(
            "unreadable_file", f"The gzip data is damaged or cut short ({error}). Send it again."
        ) from None
    return expanded.getvalue()


def _check_expanded(size: int) -> None:
    limits.EXPANDED_BYTES.enforce(size, "or more bytes after decompression", "Send the run in batches.")


def _read_json(data: bytes, options: ReadOptions) -> Sheet:
    start = _JSON_START.match(data)
    is_list_of_rows = start is not None and start["list"] is not None
    if is_list_of_rows or (_JSON_COLUMNS.match(data) and data.count(b"{") == 1):
        return records.from_table(records.load_json(data, "The file"), options)
    return records.from_lines(data, options)


def _read_columnar(data: bytes, kind: str) -> Sheet:
    try:
        size, values = sizes.of_parquet(data) if kind == "Parquet" else sizes.of_arrow(data)
        _check_expanded(size)
        limits.REQUEST_CELLS.enforce(values, "cells in one request", "Send the run in batches.")
        if kind == "Parquet":
            frame = pl.read_parquet(data)
        else:
            frame = pl.read_ipc(data) if data.startswith(b"ARROW1") else pl.read_ipc_stream(data)
    except (*sizes.MALFORMED, OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        first_line = str(error).split("\n")[0]
        raise Unreadable(
            "unreadable_file",
            f"The file is not whole {kind} ({first_line[:200]}). Check its type;"
            " with curl, send it with --data-binary.",
        ) from None
    check_size(*frame.shape)
    check_names(frame.columns)
    # A dictionary can repeat one long text a million times.
    _check_expanded(sum(map(_text_bytes, frame.get_columns())))
    return Sheet(frame)


def _text_bytes(column: pl.Series) -> int:
    if isinstance(column.dtype, pl.List | pl.Array):
        return _text_bytes(column.explode())
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return int(column.cat.len_bytes().cast(pl.Int64).sum())
    return int(column.str.len_bytes().cast(pl.Int64).sum()) if column.dtype == pl.String else 0
