"""Gets pairs out of a request, whichever way they came."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

from flask import g, request
from marshmallow import Schema
from werkzeug.datastructures import MultiDict
from werkzeug.formparser import FormDataParser

from evalbook import concurrency
from evalbook.api import parsing
from evalbook.concurrency import admitted
from evalbook.errors import Invalid, Unreadable
from evalbook.formats import files, frames, records, sheet
from evalbook.formats.sheet import ReadOptions, Sheet
from evalbook.protocol import frame, limits

FRAME = frame.MEDIA_TYPE
MULTIPART = "multipart/form-data"
MEDIA_TYPES = [parsing.JSON, *files.MEDIA_TYPES, MULTIPART, FRAME]

_OPTIONS = [field.name for field in fields(ReadOptions)]
_PAIRS = ("actual", "predicted", "pairs")
_BYTES_A_ROW = 10


@dataclass
class Upload:
    """What a request said about a table, and the table itself: in the JSON body, or as a file."""

    labels: dict[str, Any]
    options: dict[str, Any]
    inline: dict[str, Any]
    file: bytes | None = None
    media_type: str | None = None

    def read(self, options: ReadOptions) -> tuple[Sheet, ReadOptions]:
        if self.file is not None:
            return files.read(self.file, self.media_type, options), options
        if set(self.inline) == {"pairs"}:
            return records.from_table(self.inline["pairs"], options), options
        if set(self.inline) != {"actual", "predicted"} or options.line:
            raise Invalid(
                "invalid_pairs",
                'Give the pairs one way: the arrays "actual" and "predicted", a table in "pairs", or a file.'
                ' A "line" needs a table with its x column.',
            )
        sheet = records.from_arrays(self.inline["actual"], self.inline["predicted"])
        if "output" in sheet.frame.columns:
            options = replace(options, columns={**options.columns, "output": "output"})
        return sheet, options


@contextmanager
def receive(query: Schema, body: Schema) -> Iterator[Upload]:
    """The query says what a file cannot. A JSON body has the last word."""
    said = parsing.parameters(query, request.args) if request.args else {}
    media_type = request.mimetype
    if media_type not in MEDIA_TYPES:
        raise parsing.wrong_type(MEDIA_TYPES)
    limit = limits.JSON_BYTES if media_type == parsing.JSON else limits.BODY_BYTES
    with parsing.whole_body(limit) as data, _admitted_as_it_grows(said):
        size = len(data)
        if media_type != FRAME:  # A frame's header, which names the project, is quick to read first.
            sheet.announce_size(size)
        data = parsing.decoded(data)
        file: bytes | None = data
        if media_type == MULTIPART:
            form, file, media_type = _form(data)
            said |= parsing.parameters(
                query, MultiDict([*request.args.items(multi=True), *form.items(multi=True)])
            )
        elif media_type in (parsing.JSON, FRAME):
            loaded, file = (
                frames.load_frame(data, request.mimetype_params.get("version"))
                if media_type == FRAME
                else (records.load_json(data), None)
            )
            given = parsing.load(body, loaded, "field")
            said |= given | {"columns": said.get("columns", {}) | given.get("columns", {})}
        elif charset := request.mimetype_params.get("charset"):
            said.setdefault("encoding", charset)
        sheet.announce_size(size)
        options = {name: said.pop(name) for name in _OPTIONS if name in said}
        inline = {name: said.pop(name) for name in _PAIRS if name in said}
        yield Upload(dict(said), options, inline, file, media_type)


@contextmanager
def _admitted_as_it_grows(said: dict[str, Any]) -> Iterator[None]:
    """Packed data may be heavy however small it is, and only reading it tells."""

    def admit(size: int) -> None:
        concurrency.work_for(g.caller.within(said.get("project")).project)
        places.enter_context(admitted(size // _BYTES_A_ROW))

    with ExitStack() as places, sheet.sizes_announced_to(admit):
        yield


def _form(data: bytes) -> tuple[MultiDict[str, str], bytes, str]:
    parser = FormDataParser(lambda *_, **__: io.BytesIO(), silent=False, max_form_parts=200)
    try:
        _, form, parts = parser.parse(io.BytesIO(data), MULTIPART, len(data), request.mimetype_params)
    except ValueError as error:
        raise Unreadable(
            "invalid_multipart", f"The multipart body cannot be read ({error}). Send it again."
        ) from None
    if list(parts) != ["file"] or len(parts.getlist("file")) > 1:
        raise Invalid(
            "missing_file", "Send one file, in a part called `file`. With curl: -F file=@pairs.csv."
        )
    return form, parts["file"].read(), parts["file"].mimetype
