"""Decides who is calling and whether they may. It runs before every view, so none can forget it."""

import hmac
import re
from typing import Any

from flask import Flask, g, request

from evalbook import concurrency
from evalbook.domain.access import ROLES
from evalbook.errors import Forbidden, Unauthorized
from evalbook.server import peers
from evalbook.services.admin import access
from evalbook.services.caller import DEFAULT_PROJECT, Caller
from evalbook.settings import is_loopback
from evalbook.store.database import Database
from evalbook.store.tokens import Grant
from evalbook.web.sessions import COOKIE

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_PROXY_HEADER = re.compile(
    r"HTTP_(X_(FORWARDED|ORIGINAL|ENVOY)_\w+|FORWARDED|X_REAL_IP|VIA|\w+_(CLIENT|CONNECTING)_IP)$"
)
_PORT = re.compile(r":[0-9]*$")


class Guard:
    """Denies by default, and leaves the request's Caller in `g.caller`."""

    def __init__(self, app: Flask, database: Database, tokenless: bool) -> None:
        self._tokenless = tokenless
        self._views = app.view_functions
        self._database = database
        self._tokens_exist = False  # Once true, true for good.

    def __call__(self) -> None:
        environ, rule = request.environ, request.url_rule
        safe = environ["REQUEST_METHOD"] in _SAFE_METHODS
        role = "read" if safe or not rule else "write"
        if rule:
            environ["evalbook.route"] = rule.rule
            role = getattr(self._views[rule.endpoint], "role", role)
        g.token = g.session = None
        g.caller = Caller(self._database)
        concurrency.work_for(DEFAULT_PROJECT)
        if role is None:
            # A direct caller is let in without asking the database, so /health outlives it.
            if not self._tokens_exist and not _is_direct(environ) and not self._needs_token():
                raise _loopback_only()
            if not safe:
                _refuse_other_sites(environ)
        elif self._needs_token():
            self._authorise(self._identify(environ, safe), role)
        elif not self._tokenless:
            raise Forbidden(
                "no_tokens",
                "Under another server than `evalbook serve`, every caller needs a token, and none exists yet."
                " Run `evalbook token create NAME --role admin` on this database.",
            )
        elif not _is_direct(environ):
            raise _loopback_only()
        elif peers.CONNECTION in environ and not peers.is_own_user_or_root(*environ[peers.CONNECTION]):
            raise _loopback_only("root and the user who started it, not another user or that user's proxy")

    def _needs_token(self) -> bool:
        """Whether a token exists. The statement that asks also spares the caller a look for metrics."""
        if not self._tokens_exist:
            in_use = access.in_use(self._database)
            self._tokens_exist |= in_use.tokens
            g.caller = Caller(self._database, own_metrics_exist=in_use.own_metrics)
        return self._tokens_exist

    def _identify(self, environ: dict[str, Any], safe: bool) -> Grant:
        scheme, _, secret = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        if scheme.lower() == "bearer":
            token = access.identify(self._database, secret.strip())
            if token is None:
                raise access.invalid_token()
            return token
        session = request.cookies.get(COOKIE)
        token = access.identify(self._database, session, by_session=True) if session else None
        if not session or token is None:
            raise Unauthorized(
                "token_required", "This server needs a token. Send `Authorization: Bearer TOKEN`."
            )
        if not safe:
            _refuse_other_sites(environ)
            sent = environ.get("HTTP_X_CSRF_TOKEN", "")
            if not hmac.compare_digest(sent.encode(errors="replace"), access.csrf_token(session).encode()):
                raise Forbidden("csrf", "The request lacks this session's X-CSRF-Token. Reload the page.")
        g.session = session
        return token

    def _authorise(self, token: Grant, role: str) -> None:
        g.token = token
        request.environ["evalbook.token"] = token.name
        if ROLES.index(token.role) < ROLES.index(role):
            raise Forbidden(
                "role_too_low",
                f"This needs the {role} role, and the token has {token.role}. Use another token.",
            )
        g.caller = Caller(
            self._database,
            token.project or DEFAULT_PROJECT,
            confined=token.project is not None,
            token_name=token.name,
            own_metrics_exist=token.own_metrics_exist,
        )


def _is_direct(environ: dict[str, Any]) -> bool:
    """The Host check stops DNS rebinding, and the Origin check stops a web page posting to localhost."""
    host = environ.get("HTTP_HOST", "localhost").lower()
    return (
        is_loopback(environ.get("REMOTE_ADDR", ""))
        and is_loopback(_PORT.sub("", host))
        and environ.get("HTTP_ORIGIN") in (None, f"http://{host}", f"https://{host}")
        # nginx adds no header unless it is told to, but before 1.29.7 it speaks HTTP/1.0, unlike clients.
        and environ["SERVER_PROTOCOL"] not in ("HTTP/1", "HTTP/1.0")
        and not any(map(_PROXY_HEADER.match, environ))
    )


def _loopback_only(served: str = "direct callers on its own machine, at localhost") -> Forbidden:
    """Clients keep a run in their spool on this code, until they have a token."""
    return Forbidden(
        "loopback_only",
        f"This server has no tokens, so it serves only {served}. To share it, run"
        " `evalbook token create NAME --role admin` on its database, and send that token.",
    )


def _refuse_other_sites(environ: dict[str, Any]) -> None:
    site, origin = environ.get("HTTP_SEC_FETCH_SITE"), environ.get("HTTP_ORIGIN")
    if site is not None:
        foreign = site not in ("same-origin", "none")
    else:
        # Host names only: a proxy often drops the port from the Host that it passes on.
        foreign = origin is not None and _PORT.sub("", origin.partition("://")[2]) != _PORT.sub(
            "", request.host
        )
    if foreign:
        raise Forbidden(
            "csrf", "The request came from another site. Use evalbook's own pages, or a bearer token."
        )
