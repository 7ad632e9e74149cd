"""A page as one file, which holds its styles, its scripts and the data of its charts."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson
from flask import Response, current_app, g, request
from markupsafe import Markup

from evalbook.errors import Invalid, TooLarge
from evalbook.services.caller import Caller
from evalbook.web.page_words import in_page_words

_STATIC = Path(__file__).parent / "static"
_NAME_CHARS = 80
_STYLES = ("style.css", "results.css")
_SCRIPTS = ("vendor/echarts.common.min.js", "report.js", "charts.js")


def of(page: Callable[..., Any]) -> Callable[..., Response]:
    """The view that gives a page as a file to download. The page names it in `g.report_name`."""

    def report(caller: Caller, **path: Any) -> Response:
        g.report = True
        text = page(caller, **path)
        name = re.sub(r"[^\w@.-]+", "-", g.report_name)[:_NAME_CHARS].strip("-.")
        # A download, since the server's own policy forbids scripts within a page.
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}.html"}
        return Response(text, mimetype="text/html", headers=headers)

    return report


def reply_to(url: str) -> Any:
    """The API's reply to a URL that a chart would fetch, for the caller of this request."""
    caller = g.caller
    with current_app.test_request_context(url.removeprefix(request.script_root)):
        g.caller = caller
        view: Callable[..., Any] = current_app.view_functions[request.endpoint or ""]
        try:
            return orjson.loads(view(**request.view_args or {}).data)
        except (Invalid, TooLarge) as problem:
            return {"failure": in_page_words(problem.detail, of_rows=True)}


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
