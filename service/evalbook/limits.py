"""Every limit on input. docs/limits.md explains them, and a test keeps the two in step."""

from evalbook.errors import TooLarge

MIB = 1 << 20

BODY_BYTES = 256 * MIB
JSON_BYTES = 128 * MIB
CONTROL_BYTES = MIB
EXPANDED_BYTES = 512 * MIB
REQUEST_CELLS = 64_000_000
WORKBOOK_BYTES = 256 * MIB
WORKBOOK_CELLS = 8_000_000
RUN_ROWS = 50_000_000
COLUMNS = 1_000
CELL_CHARS = 32_767
NAME_CHARS = 200
REFERENCE_CHARS = 220
PROJECT_CHARS = 100
NOTE_CHARS = 10_000
LABEL_KEYS = 1_000
LABEL_BYTES = 256 * 1024
NESTING = 16
QUANTILES = 99
BATCHES = 100_000
WHERE_CHARS = 4_000
WHERE_TESTS = 100
SORT_FIELDS = 4
RUNS_PAGE = 1_000
PAIRS_PAGE = 10_000
SLICES_PAGE = 10_000
SLICES = 1_000_000
SLICE_COLUMNS = 4
BINS = 1_000
SEGMENTS = 50
HORIZON = 1_000
GATE_RULES = 50
HEAVY_RUNNING = 2
HEAVY_WAITING = 32
UPLOADS_OPEN = 96
UPLOAD_BYTES_OPEN = 1024 * MIB


def waive_request_limits() -> None:
    """For the command line, which reads a user's own file whole and sends it in batches."""
    globals().update(dict.fromkeys(("JSON_BYTES", "EXPANDED_BYTES", "REQUEST_CELLS"), 1 << 40))


def enforce(name: str, found: int, what: str, fix: str) -> None:
    """Refuse `found` of `what` if it is past the limit called `name`."""
    limit = globals()[name]
    if found > limit:
        raise TooLarge(
            "limit_exceeded",
            f"{found:,} {what} is past the limit of {limit:,} ({name}). {fix}",
        )
