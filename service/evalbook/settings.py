"""Defaults that the server, the client and the command line share."""

import ipaddress
import os
import re
from pathlib import Path

import platformdirs

from evalbook.errors import Invalid, quoted

PORT = 8000
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
GRACE_DAYS = 30
CACHE_MIB = 2048
PREFIX = re.compile(r"(/[A-Za-z0-9._~-]+)+")
_TOO_LONG = 1_000_000 * SECONDS["d"]


def data_folder() -> Path:
    return platformdirs.user_data_path("evalbook", appauthor=False)


def database_url() -> str:
    return os.environ.get("EVALBOOK_DATABASE_URL") or str(data_folder() / "evalbook.db")


def checked_prefix(text: str) -> str:
    """As /evalbook, or empty."""
    prefix = f"/{text.strip('/')}".rstrip("/")
    if prefix and not PREFIX.fullmatch(prefix):
        raise Invalid(
            "invalid_setting",
            f"--prefix must be a path of letters, digits and . _ ~ -, such as /evalbook, not {quoted(text)}.",
        )
    return prefix


def webhook_hosts() -> list[str]:
    return os.environ.get("EVALBOOK_WEBHOOK_HOSTS", "").split()


def chunks_url() -> str | None:
    return os.environ.get("EVALBOOK_CHUNKS") or None


def span_seconds(text: str) -> int | None:
    """None unless it is a span such as 30d or 12h."""
    span = re.fullmatch(r"([0-9]{1,11})([smhd])", text)
    seconds = int(span[1]) * SECONDS[span[2]] if span else _TOO_LONG
    return seconds if seconds < _TOO_LONG else None


def chunks_grace_seconds() -> int | None:
    text = os.environ.get("EVALBOOK_CHUNKS_GRACE")
    if not text:
        return None
    if (seconds := span_seconds(text)) is not None:
        return seconds
    raise Invalid("invalid_setting", f"--chunks-grace must be a span such as 30d or 12h, not {quoted(text)}.")


def chunks_cache_folder() -> Path:
    given = os.environ.get("EVALBOOK_CHUNKS_CACHE")
    default = platformdirs.user_cache_path("evalbook", appauthor=False) / "chunks"
    return Path(given).expanduser() if given else default


def chunks_cache_bytes() -> int:
    text = os.environ.get("EVALBOOK_CHUNKS_CACHE_MIB") or str(CACHE_MIB)
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise Invalid("invalid_setting", f"--chunks-cache-mib must be a whole number, not {quoted(text)}.")
    return int(text) << 20


def is_loopback(host: str) -> bool:
    if host in ("127.0.0.1", "localhost"):
        return True
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
