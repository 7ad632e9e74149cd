"""Reads an uploaded file of any accepted format into a sheet."""

from evalbook.formats import archives, columnar, json_files
from evalbook.formats.sheet import ReadOptions, Sheet

# The format of each media type. With None, the file's first bytes tell.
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
    "application/zip": None,
    "application/octet-stream": None,
}
_SIGNATURES = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff\xff\xff\xff": "Arrow", archives.ZIP: "xlsx"}
# Read as text, these would be refused for a false cause.
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an xls file or a locked workbook",
    b"\x93NUMPY": "a NumPy array (npy)",
    b"\x89HDF": "an HDF5 or NetCDF file",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"SQLite format 3\0": "a SQLite database",
    b"%PDF-": "a PDF document",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ\0": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"7z\xbc\xaf\x27\x1c": "a 7z archive",
}


def read(data: bytes, media_type: str | None, options: ReadOptions) -> Sheet:
    data = archives.unzip(archives.decompress(data))
    kind = _format_of(data, media_type)
    if kind in ("Parquet", "Arrow"):
        return columnar.read(data, kind, options)
    if kind == "JSON":
        return json_files.read(data, options)
    if kind == "xlsx":
        from evalbook.formats import workbook

        return workbook.read(data, options)
    from evalbook.formats import delimited

    return delimited.read(data, options)


def _format_of(data: bytes, media_type: str | None) -> str | None:
    """A file's signature counts for more than its media type. None means delimited text."""
    for signature, other in _NOT_READ.items():
        if data.startswith(signature):
            raise archives.unsupported(other)
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            return kind
    declared = MEDIA_TYPES.get(media_type or "")
    if declared:
        return declared
    return "JSON" if json_files.START.match(data) else None
