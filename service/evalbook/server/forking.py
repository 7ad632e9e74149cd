"""Lets workers share what they all import, by loading it once and then forking. Only Linux forks safely."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

from evalbook.loading import uncollected
from evalbook.protocol import limits

# None of these may import Polars. That starts threads, which a forked worker would be left without.
SHARED = (
    *("numpy", "flask", "prometheus_client", "sqlalchemy.dialects.sqlite", "concurrent.futures.thread"),
    "evalbook.api.questions",
    "evalbook.api.schemas.replies",
    "evalbook.expressions.grammar",
    "evalbook.store.id_sets",
    "evalbook.store.schema",
    "evalbook.store.scores",
    "evalbook.store.search.standings",
)
# Reuse large blocks instead of faulting in fresh pages; idle workers hand them back. For each of glibc's
# variables, which it reads only when a program starts, these are its number in mallopt(3) and its value.
_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 256 * limits.MIB),
    "MALLOC_MMAP_THRESHOLD_": (-3, 32 * limits.MIB),
    "MALLOC_ARENA_MAX": (-8, 1),
}


def prepare_supervisor() -> None:
    """Call it once the environment is complete, since libraries read that as they are imported."""
    if sys.platform != "linux":
        return
    from granian.server.mp import WorkerProcess

    with uncollected():
        for name in SHARED:
            import_module(name)
    WorkerProcess._spawn_method = "fork"  # Granian has no option for it.


def prepare_worker() -> None:
    if sys.platform != "linux":
        return
    # The supervisor's handlers came along, and would swallow a signal until Granian has set its own.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    with suppress(AttributeError):  # Only glibc has it, or needs it.
        for name, setting in _ALLOCATOR.items():
            if name not in os.environ:
                ctypes.CDLL(None).mallopt(*setting)
