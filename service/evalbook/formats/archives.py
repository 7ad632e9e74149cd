"""Takes a file out of gzip or zip, within the limit on its size."""

import gzip
import io
import re
import zipfile
import zlib
from typing import IO

from evalbook.errors import Invalid, Unreadable, UnsupportedType, listed
from evalbook.formats import sheet
from evalbook.protocol import limits

ZIP = b"PK\x03\x04"

_NO_CONTENT = re.compile(r"/$|^__MACOSX/|\.DS_Store$")  # Folders, and what macOS adds.
# A zip file that has one of these parts is another format, which is named rather than misread.
_OTHER_FORMATS = {
    ".npy": "a NumPy archive (npz)",
    "content.xml": "an OpenDocument spreadsheet (ods)",
    "workbook.bin": "a binary workbook (xlsb)",
    "data.pkl": "a PyTorch file",
}


def check_expanded(size: int) -> None:
    limits.EXPANDED_BYTES.enforce(size, "or more bytes after decompression", "Send the run in batches.")
    sheet.announce_size(size)


def decompress(data: bytes) -> bytes:
    """Anything but gzip is returned as it is."""
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            return _all_of(stream)
    except (OSError, EOFError, zlib.error) as error:
        raise _damaged("gzip", error) from None


def unzip(data: bytes) -> bytes:
    """The only file in a zip archive. A workbook, or anything but zip, is returned as it is."""
    if not data.startswith(ZIP):
        return data
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = [name for name in archive.namelist() if not _NO_CONTENT.search(name)]
            for ending, other in _OTHER_FORMATS.items():
                if any(name.endswith(ending) for name in names):
                    raise unsupported(other)
            if "[Content_Types].xml" in names:
                return data
            if len(names) != 1:
                raise Invalid(
                    "ambiguous_file", f"The zip archive holds {len(names)} files: {listed(names)}. Send one."
                )
            with archive.open(names[0]) as stream:
                return _all_of(stream)
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
        raise _damaged("zip", error) from None


def unsupported(what: str) -> UnsupportedType:
    return UnsupportedType(
        "unsupported_media_type",
        f"This is {what}, which evalbook does not read. Save it as CSV, Parquet or xlsx.",
    )


def _all_of(stream: IO[bytes] | gzip.GzipFile) -> bytes:
    expanded = io.BytesIO()
    while piece := stream.read(limits.MIB):
        expanded.write(piece)
        check_expanded(expanded.tell())
    return expanded.getvalue()


def _damaged(kind: str, error: Exception) -> Unreadable:
    return Unreadable("unreadable_file", f"The {kind} data is damaged or cut short ({error}). Send it again.")
