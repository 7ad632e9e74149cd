"""Signing in to the pages with a token."""

import re
from urllib.parse import parse_qs

from flask import Blueprint, Response, g, make_response, redirect, render_template, request

from evalbook.api import parsing
from evalbook.api.routing import needs
from evalbook.errors import Unauthorized
from evalbook.protocol import limits
from evalbook.services.admin import access

COOKIE = "evalbook_session"

blueprint = Blueprint("sessions", __name__)

_OWN_PATH = re.compile(r"/(?![/\\])[^\x00-\x20\\]*")


@blueprint.get("/sign-in")
@needs(None)
def sign_in() -> str:
    return render_template("sign_in.html")


@blueprint.post("/sign-in")
@needs(None)
def start_session() -> Response:
    with parsing.whole_body(limits.CONTROL_BYTES) as data:
        form = parse_qs(data.decode(errors="replace"))
    try:
        session = access.sign_in(g.caller.database, form.get("token", [""])[0].strip())
    except Unauthorized as problem:
        return make_response(render_template("sign_in.html", error=problem.detail), 401)
    target = request.args.get("next", "")
    response = make_response(
        redirect(request.script_root + (target if _OWN_PATH.fullmatch(target) else "/"), 303)
    )
    _set_cookie(response, session, access.SESSION_SECONDS)
    return response


@blueprint.post("/sign-out")
@needs("read")
def sign_out() -> Response:
    if g.session:
        access.sign_out(g.caller.database, g.session)
    response = Response(status=204)
    _set_cookie(response, "", 0)
    return response


def _set_cookie(response: Response, value: str, seconds: int) -> None:
    path = request.script_root or "/"
    response.set_cookie(
        COOKIE, value, seconds, path=path, secure=request.is_secure, httponly=True, samesite="Lax"
    )
