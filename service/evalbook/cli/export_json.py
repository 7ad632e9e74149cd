"""The small JSON files of an export."""

from collections.abc import Sized
from pathlib import Path

import orjson

from evalbook.client.whole_files import replacing
from evalbook.errors import Invalid


def write(path: Path, entries: Sized) -> None:
    """Whole or not at all. With no entries, it only empties a file that an earlier export left."""
    if len(entries) or path.exists():
        with replacing(path) as partial:
            partial.write_bytes(orjson.dumps(entries, option=orjson.OPT_INDENT_2))


def unreadable(path: Path, error: Exception) -> Invalid:
    return Invalid("invalid_export", f"{path} cannot be read ({error}). Export the project again.")
