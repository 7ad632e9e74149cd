"""Signing in to the pages with a token."""

import re
from urllib.parse import parse_qs, quote

from flask import Blueprint, Response, g, make_response, redirect, render_template, request, url_for

from evalbook.api import parsing
from evalbook.api.routing import needs
from evalbook.errors import Unauthorized
from evalbook.protocol import limits
from evalbook.services.admin import access

COOKIE = "evalbook_session"

blueprint = Blueprint("sessions", __name__)

_OWN_PATH = re.compile(r"/(?![/\\])[^\x00-\x20\\]*")


def sign_in_address() -> str:
    """Signing in there leads back to this page. Flask has decoded the path, so it is encoded again."""
    query = quote(request.query_string, safe="%&=+")
    return url_for("sessions.sign_in", next=quote(request.path) + (f"?{query}" if query else ""))


@blueprint.app_template_global()
def may_write() -> bool:
    """Whether to offer changes. The guard decides whether to allow them."""
    return g.get("token") is None or g.token.role != "read"


@blueprint.app_template_global()
def cookie_csrf() -> str | None:
    """For a public page, on which the guard has not looked at the cookie."""
    cookie = request.cookies.get(COOKIE)
    return cookie and access.csrf_token(cookie)


@blueprint.get("/sign-in")
@needs(None)
def sign_in() -> str:
    return render_template("sign_in.html")


@blueprint.post("/sign-in")
@needs(None)
def start_session() -> Response:
    form = parse_qs(parsing.public_body(limits.SIGN_IN_BYTES).decode(errors="replace"))
    try:
        session = access.sign_in(g.caller.database, form.get("token", [""])[0].strip())
    except Unauthorized as problem:
        return make_response(render_template("sign_in.html", error=problem.detail), 401)
    _end_session()  # The new cookie replaces it, after which signing out could not reach it.
    target = request.args.get("next", "")
    response = make_response(
        redirect(request.script_root + (target if _OWN_PATH.fullmatch(target) else "/"), 303)
    )
    _set_cookie(response, session, access.SESSION_SECONDS)
    return response


@blueprint.post("/sign-out")
@needs(None)
def sign_out() -> Response:
    """Public, so that it works from a page of an earlier session too. The guard refuses other sites."""
    _end_session()
    response = Response(status=204)
    _set_cookie(response, "", 0)
    return response


def _end_session() -> None:
    """Only for a real session, or anyone could keep the database's writers waiting."""
    cookie = request.cookies.get(COOKIE)
    if cookie and access.identify(g.caller.database, cookie, by_session=True):
        access.sign_out(g.caller.database, cookie)


def _set_cookie(response: Response, value: str, seconds: int) -> None:
    path = request.script_root or "/"
    response.set_cookie(
        COOKIE, value, seconds, path=path, secure=request.is_secure, httponly=True, samesite="Lax"
    )
