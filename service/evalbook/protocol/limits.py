"""Every limit on input. docs/limits.md explains them, and a test keeps the two in step."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from evalbook.errors import TooLarge

MIB = 1 << 20

_reading_own_file = ContextVar("reading_own_file", default=False)


@dataclass
class Limit:
    """The most of something that evalbook takes, and the name that errors and the docs call it by."""

    name: str
    most: int
    binds_own_files: bool = True

    def enforce(self, found: int, what: str, fix: str) -> None:
        """Refuse `found` of `what` if that is too many."""
        if found > self.most and (self.binds_own_files or not _reading_own_file.get()):
            raise TooLarge(
                "limit_exceeded", f"{found:,} {what} is past the limit of {self.most:,} ({self.name}). {fix}"
            )


@contextmanager
def reading_own_file() -> Iterator[None]:
    """Lifts the limits on one request, for the command line, which then sends the file in batches."""
    before = _reading_own_file.set(True)
    try:
        yield
    finally:
        _reading_own_file.reset(before)


BODY_BYTES = Limit("BODY_BYTES", 256 * MIB)
JSON_BYTES = Limit("JSON_BYTES", 128 * MIB, binds_own_files=False)
JSON_PARTS = Limit("JSON_PARTS", 8_000_000, binds_own_files=False)
CONTROL_BYTES = Limit("CONTROL_BYTES", MIB)
SIGN_IN_BYTES = Limit("SIGN_IN_BYTES", 4_096)
EXPANDED_BYTES = Limit("EXPANDED_BYTES", 512 * MIB, binds_own_files=False)
REQUEST_CELLS = Limit("REQUEST_CELLS", 64_000_000, binds_own_files=False)
WORKBOOK_BYTES = Limit("WORKBOOK_BYTES", 256 * MIB)
WORKBOOK_CELLS = Limit("WORKBOOK_CELLS", 8_000_000)
RUN_ROWS = Limit("RUN_ROWS", 250_000_000)
WHOLE_RUN_ROWS = Limit("WHOLE_RUN_ROWS", 50_000_000)
SET_RUNS = Limit("SET_RUNS", 1_000)
DISTINCT_VALUES = Limit("DISTINCT_VALUES", 5_000_000)
COLUMNS = Limit("COLUMNS", 1_000)
HEADER_LINE = Limit("HEADER_LINE", 10_000)
CELL_CHARS = Limit("CELL_CHARS", 32_767)
LONG_TEXT_BYTES = Limit("LONG_TEXT_BYTES", 896 * MIB)
NAME_CHARS = Limit("NAME_CHARS", 200)
REFERENCE_CHARS = Limit("REFERENCE_CHARS", 220)
PROJECT_CHARS = Limit("PROJECT_CHARS", 100)
NOTE_CHARS = Limit("NOTE_CHARS", 10_000)
LABEL_KEYS = Limit("LABEL_KEYS", 1_000)
LABEL_BYTES = Limit("LABEL_BYTES", 256 * 1024)
NESTING = Limit("NESTING", 16)
QUANTILES = Limit("QUANTILES", 99)
BATCHES = Limit("BATCHES", 100_000)
WHERE_CHARS = Limit("WHERE_CHARS", 4_000)
WHERE_TESTS = Limit("WHERE_TESTS", 100)
FORMULA_PARTS = Limit("FORMULA_PARTS", 100)
SORT_FIELDS = Limit("SORT_FIELDS", 4)
RUNS_PAGE = Limit("RUNS_PAGE", 1_000)
POSTS_PAGE = Limit("POSTS_PAGE", 1_000)
PAIRS_PAGE = Limit("PAIRS_PAGE", 10_000)
SLICES_PAGE = Limit("SLICES_PAGE", 10_000)
SLICES = Limit("SLICES", 1_000_000)
SCORES = Limit("SCORES", 16_000_000)
SLICE_COLUMNS = Limit("SLICE_COLUMNS", 4)
PERIODS = Limit("PERIODS", 10_000)
HISTORY_POINTS = Limit("HISTORY_POINTS", 100_000)
SLICED_ENTRIES = Limit("SLICED_ENTRIES", 200)
HISTORY_SLICES = Limit("HISTORY_SLICES", 100)
BINS = Limit("BINS", 1_000)
SEGMENTS = Limit("SEGMENTS", 50)
HORIZON = Limit("HORIZON", 1_000)
GATE_RULES = Limit("GATE_RULES", 50)
HEAVY_RUNNING = Limit("HEAVY_RUNNING", 2)
HEAVY_IN_ALL = Limit("HEAVY_IN_ALL", 3)
PROJECT_WRITES = Limit("PROJECT_WRITES", 4)
PROJECT_WAITING = Limit("PROJECT_WAITING", 48)
UPLOADS_OPEN = Limit("UPLOADS_OPEN", 96)
UPLOAD_BYTES_OPEN = Limit("UPLOAD_BYTES_OPEN", 1024 * MIB)
DOWNLOAD_BYTES_OPEN = Limit("DOWNLOAD_BYTES_OPEN", 4096 * MIB)
SPARE_DISK_BYTES = Limit("SPARE_DISK_BYTES", 256 * MIB)
STALL_SECONDS = Limit("STALL_SECONDS", 30)
READER_SECONDS = Limit("READER_SECONDS", 600)
OWN_METRICS = Limit("OWN_METRICS", 50)
OWN_AGGREGATES = Limit("OWN_AGGREGATES", 200)
WATCHES = Limit("WATCHES", 200)
WATCH_NAMES = Limit("WATCH_NAMES", 100)
WATCH_VALUES = Limit("WATCH_VALUES", 200)
ALERT_REASONS = Limit("ALERT_REASONS", 100)
WEBHOOK_CHARS = Limit("WEBHOOK_CHARS", 2_000)
ALERTS_PAGE = Limit("ALERTS_PAGE", 1_000)
