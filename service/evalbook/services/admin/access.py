"""Tokens, and the browser sessions that stand in for them."""

import secrets
from datetime import datetime
from hashlib import sha256
from typing import Literal

from sqlalchemy.orm import Session

from evalbook.domain.access import Token
from evalbook.errors import Conflict, NotFound, Unauthorized, listed, quoted
from evalbook.services.caller import Caller
from evalbook.store import models, tokens
from evalbook.store.database import Database
from evalbook.store.tokens import Grant, InUse
from evalbook.times import microseconds, now

SESSION_SECONDS = 14 * 24 * 3600

_ID_CHARS = 12


def _hash(secret: str) -> str:
    # Secrets are 256 random bits, so a slow hash would add nothing.
    return sha256(secret.encode(errors="replace")).hexdigest()


def tokens_exist(database: Database) -> bool:
    return in_use(database).tokens


def in_use(database: Database) -> InUse:
    with database.read() as connection:
        return tokens.in_use(connection)


def identify(database: Database, secret: str, *, by_session: bool = False) -> Grant | None:
    """Asks the database every time, so a revocation holds at once in every worker."""
    with database.read() as connection:
        return tokens.live(connection, _hash(secret), by_session=by_session)


def create_token(
    caller: Caller, name: str, role: str, project: str | None = None, expires_at: datetime | None = None
) -> Token:
    project = caller.within(project).project if caller.confined else project
    secret = "evb_" + secrets.token_urlsafe(32)
    token = models.Token(hash=_hash(secret), name=name, role=role, project=project, created_at=now())
    token.expires_at = microseconds(expires_at) if expires_at else None
    with caller.database.write() as session:
        session.add(token)
        return _shown(token, secret)


def list_tokens(caller: Caller) -> list[Token]:
    with caller.database.session() as session:
        return [_shown(token) for token in tokens.every(session) if caller.sees(token.project)]


def revoke_token(caller: Caller, name_or_id: str) -> Token:
    with caller.database.write() as session:
        token = _find(session, caller, name_or_id)
        token.revoked_at = now()
        return _shown(token)


def expire_token(caller: Caller, name_or_id: str, expires_at: datetime) -> Token:
    with caller.database.write() as session:
        token = _find(session, caller, name_or_id)
        token.expires_at = microseconds(expires_at)
        return _shown(token)


def _find(session: Session, caller: Caller, name_or_id: str) -> models.Token:
    unrevoked = [
        token for token in tokens.every(session) if not token.revoked_at and caller.sees(token.project)
    ]
    found = [token for token in unrevoked if name_or_id in (token.name, token.hash[:_ID_CHARS])]
    if not found:
        raise NotFound(
            "token_not_found", f"No unrevoked token is called {quoted(name_or_id)}. List the tokens."
        )
    if len(found) > 1:
        ids = listed(token.hash[:_ID_CHARS] for token in found)
        raise Conflict(
            "ambiguous_token", f"{len(found)} tokens are called {quoted(name_or_id)}. Use an id: {ids}."
        )
    return found[0]


def _shown(token: models.Token, secret: str | None = None) -> Token:
    status: Literal["active", "expired", "revoked"] = "active"
    if token.revoked_at:
        status = "revoked"
    elif token.expires_at is not None and token.expires_at <= now():
        status = "expired"
    id = token.hash[:_ID_CHARS]
    return Token(
        id, token.name, token.role, token.project, status, token.created_at, token.expires_at, secret
    )


def sign_in(database: Database, secret: str) -> str:
    """A session's own secret, so that the cookie never holds the token."""
    grant = identify(database, secret)
    if grant is None:
        raise invalid_token()
    cookie = secrets.token_urlsafe(32)
    expires_at = now() + SESSION_SECONDS * 10**6
    with database.write() as session:
        tokens.end_sign_in(session, _hash(cookie))
        session.add(models.SignIn(hash=_hash(cookie), token_hash=grant.hash, expires_at=expires_at))
    return cookie


def sign_out(database: Database, cookie: str) -> None:
    with database.write() as session:
        tokens.end_sign_in(session, _hash(cookie))


def csrf_token(cookie: str) -> str:
    return _hash("csrf " + cookie)


def invalid_token() -> Unauthorized:
    return Unauthorized(
        "invalid_token", "The token is unknown, expired or revoked. Ask an admin for a new one."
    )
