"""Cursors, which are the `next` of a page. Each names its listing, so that it fits no other."""

import base64
from collections.abc import Sequence
from typing import Any

import orjson

from evalbook.errors import Invalid


def encode(listing: str, place: int, after: Sequence[Any] = ()) -> str:
    return base64.urlsafe_b64encode(orjson.dumps([listing, place, *after])).decode().rstrip("=")


def decode(cursor: str | None, listing: str) -> tuple[int, list[Any]]:
    """The offset and the last sort values that a cursor was made with. No cursor means the start."""
    if not cursor:
        return 0, []
    try:
        made_for, place, *after = orjson.loads(base64.urlsafe_b64decode(cursor + "=="))
    except (ValueError, TypeError):
        raise unfit() from None
    if made_for != listing or type(place) is not int or not 0 <= place < 2**31:
        raise unfit()
    return place, after


def unfit() -> Invalid:
    return Invalid(
        "invalid_cursor", "The cursor is not from this listing. Pass `next` unchanged, with the same `sort`."
    )
