"""Reads a request strictly: a whole body or none, and no parameter passed over."""

import io
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from http import HTTPStatus
from typing import Any

from flask import Response, abort, request
from marshmallow import Schema, ValidationError, fields
from werkzeug.datastructures import MultiDict

from evalbook.api.schemas import fields as f
from evalbook.errors import (
    Invalid,
    LengthRequired,
    Problem,
    Unavailable,
    Unreadable,
    UnsupportedType,
    quoted,
    unknown,
)
from evalbook.formats import archives, records
from evalbook.protocol import limits
from evalbook.protocol.limits import Limit

JSON = "application/json"
# `evalbook serve` receives bodies itself, and puts the bytes or a Problem under this key of the environ. None
# stands for a body that it has not read yet: answered with 100, it reads it and makes the request again.
BODY = "evalbook.body"

_PIECE_BYTES = 4 * limits.MIB
_COMMA_LISTS = ("metrics", "group_by")


class _Allowance:
    """How much of a limit the uploads in this process hold between them."""

    def __init__(self, limit: Limit) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._held = 0

    @contextmanager
    def taken(self, amount: int) -> Iterator[None]:
        with self._lock:
            if self._held + amount > self._limit.most:
                raise too_many_uploads(self._limit)
            self._held += amount
        try:
            yield
        finally:
            with self._lock:
                self._held -= amount


# An upload holds a thread and memory while it is handled. Bounding both leaves room for reads.
_open_uploads = _Allowance(limits.UPLOADS_OPEN)
_open_bytes = _Allowance(limits.UPLOAD_BYTES_OPEN)


@contextmanager
def whole_body(limit: Limit) -> Iterator[bytes]:
    """Servers hand over an aborted upload as a shorter one, and half a CSV file still parses."""
    length = _length(limit, "Send Parquet, or the run in batches.")
    with ExitStack() as held:
        held.enter_context(_open_uploads.taken(1))
        yield _receive(length, lambda size: held.enter_context(_open_bytes.taken(size)))


def public_body(limit: Limit) -> bytes:
    """Anyone may send it, so it must be small, and it takes none of the room for uploads."""
    return _receive(_length(limit, "Send less."), lambda _: None)


def _length(limit: Limit, fix: str) -> int:
    if "Transfer-Encoding" in request.headers:
        raise LengthRequired(
            "length_required",
            "A body of unknown length cannot be told from one cut short. Send Content-Length.",
        )
    limit.enforce(request.content_length or 0, "bytes in the body", fix)
    return request.content_length or 0


def _receive(length: int, hold: Callable[[int], None]) -> bytes:
    if BODY in request.environ:
        body: bytes | Problem | None = request.environ.pop(BODY)
        if body is None:
            abort(Response(status=HTTPStatus.CONTINUE))
        if isinstance(body, Problem):
            raise body
        return body
    data = io.BytesIO()
    while data.tell() < length:
        try:
            piece = request.environ["wsgi.input"].read(min(_PIECE_BYTES, length - data.tell()))
        except OSError:
            piece = b""
        if not piece:
            raise incomplete(data.tell(), length)
        hold(len(piece))
        data.write(piece)
    return data.getvalue()


def incomplete(received: int, length: int, *, stalled: bool = False) -> Unreadable:
    why = f", and then too few for {limits.STALL_SECONDS.most} seconds (STALL_SECONDS)" if stalled else ""
    return Unreadable(
        "incomplete_body",
        f"Only {received:,} of {length:,} bytes arrived{why}. Nothing was stored; send it again.",
    )


def too_many_uploads(limit: Limit) -> Unavailable:
    return Unavailable("busy", f"This worker is taking too many uploads ({limit.name}). Try again shortly.")


def decoded(data: bytes) -> bytes:
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise UnsupportedType(
            "unsupported_encoding", f"Content-Encoding {quoted(encoding)} is not supported. Use gzip."
        )
    return archives.decompress(data) if encoding == "gzip" else data


def is_json() -> bool:
    return request.mimetype in (JSON, "application/merge-patch+json")


def json_body(schema: Schema, limit: limits.Limit = limits.CONTROL_BYTES) -> dict[str, Any]:
    with whole_body(limit) as data:
        if data and not is_json():
            raise wrong_type([JSON])
        data = decoded(data)
        limit.enforce(len(data), "bytes in the body", "Send less.")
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
                [part.strip() for value in values for part in value.split(",")]
                if name in _COMMA_LISTS
                else values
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


def checked_name(parameter: str, name: str) -> str:
    """A name from a route's path, checked as one in a body is."""
    return str(load(_name_schema(parameter), {parameter: name}, "parameter")[parameter])


@cache
def _name_schema(parameter: str) -> Schema:
    return Schema.from_dict({parameter: f.name()})()
