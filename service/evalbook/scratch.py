"""Temporary folders that do not outlast a killed process for long."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "evalbook-work-"
_NEW_SECONDS = 60  # A folder this new may be about to be locked.

if sys.platform == "win32":

    def folder() -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix=_PREFIX)

else:
    import fcntl

    @contextmanager
    def folder() -> Iterator[str]:
        """It is locked while in use. A lock ends with its process, so those without one are removed here."""
        for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if other.stat().st_mtime < time.time() - _NEW_SECONDS:
                    with _locked(other):
                        shutil.rmtree(other)
        with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, _locked(Path(name)):
            yield name

    @contextmanager
    def _locked(path: Path) -> Iterator[None]:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)
