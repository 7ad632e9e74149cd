"""Logs as JSON lines on standard error."""

import logging
import os
import sys
import time
from contextlib import suppress
from typing import Any

import orjson


class _JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        details = {"request_id": record.request_id} if hasattr(record, "request_id") else {}
        if record.exc_info:
            details["exception"] = logging.Formatter().formatException(record.exc_info)
        write(record.levelname.lower(), record.getMessage(), details)


def log_as_json() -> None:
    logging.basicConfig(level=logging.WARNING, handlers=[_JsonLines()], force=True)


def write(level: str, event: str, details: dict[str, Any]) -> None:
    moment = time.time()
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) + f".{int(moment % 1 * 1000):03}Z"
    with suppress(OSError, orjson.JSONEncodeError):
        line = orjson.dumps(
            {"time": stamp, "level": level, "event": event, **details}, option=orjson.OPT_APPEND_NEWLINE
        )
        os.write(sys.stderr.fileno(), line)
