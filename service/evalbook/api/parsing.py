"""Reads a request strictly: a whole body or none, and no parameter passed over."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flask import request
from marshmallow import Schema, ValidationError, fields
from werkzeug.datastructures import MultiDict

from evalbook import limits
from evalbook.errors import Invalid, LengthRequired, Unavailable, Unreadable, UnsupportedType, quoted, unknown
from evalbook.tables import formats, records

JSON = "application/json"

_PIECE_BYTES = 4 * limits.MIB
_COMMA_LISTS = ("metrics", "group_by")


class _Uploads:
    """A paused upload holds a thread and memory. Bounding them leaves threads for reads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held = {"UPLOADS_OPEN": 0, "UPLOAD_BYTES_OPEN": 0}

    def take(self, limit: str, amount: int) -> None:
        with self._lock:
            if self._held[limit] + amount > getattr(limits, limit):
                raise Unavailable(
                    "busy", f"This worker is taking too many uploads ({limit}). Try again shortly."
                )
            self._held[limit] += amount

    def give_back(self, limit: str, amount: int) -> None:
        with self._lock:
            self._held[limit] -= amount


_uploads = _Uploads()


@contextmanager
def whole_body(limit: str) -> Iterator[bytes]:
    """Servers hand over an aborted upload as a shorter one, and half a CSV file still parses."""
    length = request.content_length
    if "Transfer-Encoding" in request.headers:
        raise LengthRequired(
            "length_required",
            "A body of unknown length cannot be told from one cut short. Send Content-Length.",
        )
    limits.enforce(limit, length or 0, "bytes in the body", "Send Parquet, or the run in batches.")
    pieces: list[bytes] = []
    received = 0
    _uploads.take("UPLOADS_OPEN", 1)
    try:
        stream = request.environ["wsgi.input"]
        while length and received < length:
            try:
                piece = stream.read(min(_PIECE_BYTES, length - received))
            except OSError:
                piece = b""
            if not piece:
                raise Unreadable(
                    "incomplete_body",
                    f"Only {received:,} of {length:,} bytes arrived. Nothing was stored; send it again.",
                )
            _uploads.take("UPLOAD_BYTES_OPEN", len(piece))
            received += len(piece)
            pieces.append(piece)
        pieces[:] = [b"".join(pieces)]
        yield pieces.pop()
    finally:
        _uploads.give_back("UPLOADS_OPEN", 1)
        _uploads.give_back("UPLOAD_BYTES_OPEN", received)


def decoded(data: bytes) -> bytes:
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise UnsupportedType(
            "unsupported_encoding", f"Content-Encoding {quoted(encoding)} is not supported. Use gzip."
        )
    return formats.decompress(data) if encoding == "gzip" else data


def is_json() -> bool:
    return request.mimetype in (JSON, "application/merge-patch+json")


def json_body(schema: Schema) -> dict[str, Any]:
    with whole_body("CONTROL_BYTES") as data:
        if data and not is_json():
            raise wrong_type([JSON])
        data = decoded(data)
        limits.enforce("CONTROL_BYTES", len(data), "bytes in the body", "Send less.")
        return load(schema, records.load_json(data) if data else {}, "field")


def wrong_type(accepted: list[str]) -> UnsupportedType:
    sent = (
        f"Content-Type {quoted(request.mimetype)} is not accepted here"
        if request.mimetype
        else "Content-Type is missing"
    )
    return UnsupportedType(
        "unsupported_media_type",
        f"{sent}. Send one of: {', '.join(accepted)}. With curl, use -H 'Content-Type: …'.",
    )


def parameters(schema: Schema, given: MultiDict[str, str]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for name, values in given.lists():
        if isinstance(schema.fields.get(name), fields.List):
            data[name] = (
                [part for value in values for part in value.split(",")] if name in _COMMA_LISTS else values
            )
        elif len(values) > 1 and name in schema.fields:
            raise Invalid(
                "invalid_parameter",
                f"The parameter {quoted(name)} is given {len(values)} times. Give it once.",
            )
        else:
            data[name] = values[0]
    return load(schema, data, "parameter")


def load(schema: Schema, data: Any, noun: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise Invalid("invalid_field", 'The body must be a JSON object. Rows go in its "pairs".')
    for name in data:
        if name not in schema.fields:
            raise unknown(noun, name, schema.fields, most=40)
    try:
        loaded: dict[str, Any] = schema.load(data)
    except ValidationError as error:
        faults = list(_faults(error.messages, ""))[:5]
        raise Invalid(
            f"invalid_{noun}", " ".join(f"{noun.title()} {quoted(at)}: {why}" for at, why in faults)
        ) from None
    return loaded


def _faults(messages: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(messages, Mapping):
        for key, inner in messages.items():
            yield from _faults(
                inner, path if key in ("_schema", "key", "value") else f"{path}.{key}".lstrip(".")
            )
    else:
        yield (
            path,
            " ".join(map(str, messages)).replace(
                "Missing data for required field.", "This is required. Add it."
            ),
        )
