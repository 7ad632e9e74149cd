"""The errors that evalbook reports. Each has a stable code and a detail with the cause and the fix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class Problem(Exception):
    """A failure with an HTTP status, a stable code for programs, and a detail for people."""

    status = 500

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class Unreadable(Problem):
    status = 400


class Unauthorized(Problem):
    status = 401


class Forbidden(Problem):
    status = 403


class NotFound(Problem):
    status = 404


class Conflict(Problem):
    status = 409


class Mixed(Conflict):
    """The runs differ in a `label`, such as their split, and one of its `values` must be chosen."""

    def __init__(self, code: str, detail: str, label: str = "", values: Iterable[object] = ()) -> None:
        super().__init__(code, detail)
        self.label, self.values = label, [str(value) for value in values]


class LengthRequired(Problem):
    status = 411


class TooLarge(Problem):
    status = 413


class UnsupportedType(Problem):
    status = 415


class Invalid(Problem):
    status = 422


class Unavailable(Problem):
    status = 503


class Damaged(Problem):
    """Stored bytes no longer match their hash. Retrying cannot help, so this is not a 503."""

    status = 500


class Panic(Exception):
    """A library that is written in Rust has failed."""


@contextmanager
def catchable_panics() -> Iterator[None]:
    """Polars and obstore each raise a BaseException of their own, which `except Exception` lets through."""
    try:
        yield
    except (Exception, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise Panic(str(error)) from error


def quoted(value: object) -> str:
    """A user's value, short and escaped, for use in a message."""
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def listed(values: Iterable[object], most: int = 12) -> str:
    names = [quoted(value) for value in values]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    folded = name[:200].casefold()
    close = get_close_matches(folded, by_folded, cutoff=cutoff)
    # Swapped letters are the usual slip, and difflib ranks them below a dropped one.
    close.sort(key=lambda candidate: sorted(candidate) != sorted(folded))
    return by_folded[close[0]] if close else None


def unknown(kind: str, name: str, known: Iterable[str], most: int = 12) -> Invalid:
    """The error for a misspelled name, with the nearest known one."""
    known = list(known)
    if close := nearest(name, known):
        fix = f"Did you mean {quoted(close)}?"
    elif known:
        fix = f"Use one of {listed(known, most)}."
    else:
        fix = "Leave it out."
    return Invalid(f"unknown_{kind}", f"Unknown {kind} {quoted(name)}. {fix}")
