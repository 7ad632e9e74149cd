"""A page as one file, which holds its styles, its scripts and the data of its charts."""

import base64
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from flask import Response, current_app, g, request
from markupsafe import Markup

from evalbook.errors import Invalid, TooLarge
from evalbook.services.caller import Caller

_STATIC = Path(__file__).parent / "static"
_STYLES = ("style.css", "results.css")
_SCRIPTS = ("vendor/echarts.common.min.js", "report.js", "charts.js")


def of(page: Callable[..., str]) -> Callable[..., Response]:
    def report(caller: Caller, **path: Any) -> Response:
        g.report = True
        # A download, since the server's own policy forbids scripts within a page.
        headers = {"Content-Disposition": 'attachment; filename="report.html"'}
        return Response(page(caller, **path), mimetype="text/html", headers=headers)

    return report


def reply_to(url: str) -> Any:
    """What a chart would fetch, for the caller of this request."""
    caller = g.caller
    with current_app.test_request_context(url.removeprefix(request.script_root)):
        g.caller = caller
        view: Callable[..., Any] = current_app.view_functions[request.endpoint or ""]
        try:
            return orjson.loads(view(**request.view_args or {}).data)
        except (Invalid, TooLarge) as problem:
            return {"failure": problem.detail}


@cache
def inlined() -> dict[str, str]:
    """The style, the script, and a policy that lets nothing else run or load."""
    style, script = (
        "\n".join((_STATIC / name).read_text("utf-8") for name in names) for names in (_STYLES, _SCRIPTS)
    )
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    return {"style": Markup(style), "script": Markup(script), "policy": policy}


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
