"""The frame that the client sends pairs in: the length of a JSON header, the header, and raw bytes."""

import re

from evalbook.errors import UnsupportedType, quoted

MEDIA_TYPE = "application/vnd.evalbook.frame"
VERSION = 1
# The version is a parameter of the media type, so a server can tell it without knowing the layout.
CONTENT_TYPE = f"{MEDIA_TYPE}; version={VERSION}"

# The NumPy types that a column of raw bytes may have.
RAW_TYPES = re.compile(r"[<|](f[48]|[iu][1248]|b1|M8\[(D|ms|us|ns)\])")
# Columns start at a multiple of this many bytes, so that they can be read in place.
ALIGNMENT = 8

_LENGTH_BYTES = 8


def check_version(version: str | None) -> None:
    """A frame that names no version is of version 1."""
    if version not in (None, str(VERSION)):
        raise UnsupportedType(
            "unsupported_frame_version",
            f"The frame is of version {quoted(version)}, and this server reads version {VERSION}."
            " Upgrade the server, or use a client of the server's release.",
        )


def opening(header: bytes) -> bytes:
    """All of a frame that comes before its raw bytes."""
    padded = header + b" " * (-len(header) % ALIGNMENT)
    return len(padded).to_bytes(_LENGTH_BYTES, "little") + padded


def split(frame: bytes) -> tuple[memoryview, memoryview]:
    """The JSON header and the raw bytes, neither of them copied."""
    view = memoryview(frame)
    end = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES], "little")
    return view[_LENGTH_BYTES:end], view[end:]
