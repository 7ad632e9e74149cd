"""Scripts and styles, compressed once and cached for good under the hash of their content."""

import gzip
import hashlib
from functools import cache
from pathlib import Path

from flask import Blueprint, Response, abort, request, url_for

from evalbook.api.routing import needs

blueprint = Blueprint("assets", __name__)

_FOLDER = Path(__file__).parent / "static"
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.suffix in _TYPES}


@cache
def _version(name: str) -> str:
    return hashlib.sha256(_FILES[name].read_bytes()).hexdigest()[:10]


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_FILES[name].read_bytes(), 6)


def asset_url(name: str) -> str:
    return url_for("assets.asset", name=name, v=_version(name))


@blueprint.get("/static/<path:name>")
@needs(None)
def asset(name: str) -> Response:
    if name not in _FILES:
        abort(404)
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if request.accept_encodings.quality("gzip"):
        headers["Content-Encoding"] = "gzip"
    content = _compressed(name) if "Content-Encoding" in headers else _FILES[name].read_bytes()
    return Response(content, headers=headers, mimetype=_TYPES[_FILES[name].suffix])
