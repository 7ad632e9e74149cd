"""Annotations that say how a dataclass appears in a reply. A field without one appears as it is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from evalbook.times import timestamp

T = TypeVar("T")


@dataclass(eq=False)
class InReply:
    """How a field appears in a reply. A property appears only if its return type has this mark."""

    name: str | None = None  # If it is not the field's own.
    hidden: bool = False
    omitted: bool = False  # None leaves it out, instead of giving null.
    flattened: bool = False  # The fields of this dataclass appear in its place, or nothing if it is None.
    keys: Sequence[str] = ()  # These entries of this dict appear in its place.
    optional_keys: Sequence[str] = ()  # So do these, if it has them.
    convert: Callable[[Any], Any] | None = None  # Gives what appears. `openapi` must then state its type.
    openapi: Mapping[str, Any] = field(default_factory=dict)  # Keywords for its entry in that document.


Shown = Annotated[T, InReply()]
Hidden = Annotated[T, InReply(hidden=True)]
Omitted = Annotated[T, InReply(omitted=True)]
Flattened = Annotated[T, InReply(flattened=True)]
Timestamp = Annotated[int, InReply(convert=timestamp, openapi={"type": "string", "format": "date-time"})]
