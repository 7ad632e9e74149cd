"""The checks on a run's labels. Each raises ValueError, or TooLarge for a limit."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from evalbook.protocol import limits

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check_name(name: str) -> None:
    """For the names of runs, projects and tokens."""
    if not name.strip() or _CONTROL_CHARACTER.search(name):
        raise ValueError("Must be printable text, and not blank.")


def check_text(text: str) -> None:
    """PostgreSQL cannot store a NUL in text."""
    if "\0" in text:
        raise ValueError("Must not hold a NUL character.")


def check_whole(number: float) -> None:
    """The databases' integers have 64 bits, one of which is the sign."""
    if number != int(number) or abs(number) >= 2**63:
        raise ValueError("Must be a whole number of at most 63 bits.")


def check_nested(value: dict[str, Any] | list[Any], depth: int = 1) -> None:
    """For tags or params: their depth, and the text of every key and value."""
    limits.NESTING.enforce(depth, "levels of nesting", "Flatten the value.")
    items = [*value.keys(), *value.values()] if isinstance(value, dict) else value
    for item in items:
        if isinstance(item, dict | list):
            check_nested(item, depth + 1)
        elif isinstance(item, str):
            check_text(item)


def check_size(name: str, entries: Mapping[str, Any]) -> None:
    """For all the tags or all the params of one run; `name` says which."""
    limits.LABEL_BYTES.enforce(len(orjson.dumps(entries)), f"bytes of {name}", "Keep large values elsewhere.")
    keys = [key for key, _ in flattened("", entries)]
    limits.LABEL_KEYS.enforce(len(keys), f"keys in {name}", "Keep the ones you will search by.")
    limits.NAME_CHARS.enforce(max(map(len, keys), default=0), f"characters in a key of {name}", "Shorten it.")


def flattened(prefix: str, entries: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """With the prefix "params.", {"optimizer": {"lr": 1}} gives ("params.optimizer.lr", 1)."""
    for key, value in entries.items():
        if isinstance(value, dict) and value:
            yield from flattened(f"{prefix}{key}.", value)
        else:
            yield prefix + key, value


def exact(value: Any) -> Any:
    """Whole numbers past 64 bits become text, because most readers of JSON would round them."""
    if isinstance(value, dict):
        return {key: exact(each) for key, each in value.items()}
    if isinstance(value, list):
        return [exact(each) for each in value]
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value
