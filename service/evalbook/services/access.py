"""Tokens, and the browser sessions that stand in for them."""

import secrets
from datetime import datetime
from hashlib import sha256

from evalbook import times
from evalbook.errors import Conflict, NotFound, Unauthorized, listed, quoted
from evalbook.services.scope import Document, Scope
from evalbook.store import tokens
from evalbook.store.database import Database
from evalbook.store.tokens import TokenRecord
from evalbook.times import now, timestamp

ROLES = ("read", "write", "admin")
SESSION_SECONDS = 14 * 24 * 3600


def _hash(secret: str) -> str:
    # Secrets are 256 random bits, so a slow hash would add nothing.
    return sha256(secret.encode(errors="replace")).hexdigest()


def tokens_exist(database: Database) -> bool:
    with database.read() as link:
        return tokens.any_ever(link)


def identify(database: Database, secret: str, *, by_session: bool = False) -> TokenRecord | None:
    """Asks the database every time, so a revocation holds at once in every worker."""
    with database.read() as link:
        return tokens.live(link, _hash(secret), by_session=by_session)


def create_token(
    scope: Scope, name: str, role: str, project: str | None = None, expires_at: datetime | None = None
) -> Document:
    project = scope.within(project).project if scope.confined else project
    secret = "evb_" + secrets.token_urlsafe(32)
    expiry = times.microseconds(expires_at) if expires_at else None
    token = TokenRecord(_hash(secret), name, role, project, now(), expiry, None)
    with scope.database.write() as link:
        tokens.add(link, token)
    return _document(token) | {"token": secret}


def list_tokens(scope: Scope) -> Document:
    with scope.database.read() as link:
        return {"tokens": [_document(token) for token in tokens.every(link) if scope.sees(token.project)]}


def revoke_token(scope: Scope, name_or_id: str) -> Document:
    return _change(scope, name_or_id, revoked_at=now())


def expire_token(scope: Scope, name_or_id: str, expires_at: datetime) -> Document:
    return _change(scope, name_or_id, expires_at=times.microseconds(expires_at))


def _change(scope: Scope, name_or_id: str, **changes: int) -> Document:
    with scope.database.write(exclusive=True) as link:
        unrevoked = [
            token for token in tokens.every(link) if not token.revoked_at and scope.sees(token.project)
        ]
        found = [token for token in unrevoked if name_or_id in (token.name, token.hash[:12])]
        if not found:
            raise NotFound(
                "token_not_found", f"No unrevoked token is called {quoted(name_or_id)}. List the tokens."
            )
        if len(found) > 1:
            raise Conflict(
                "ambiguous_token",
                f"{len(found)} tokens are called {quoted(name_or_id)}. Use an id:"
                f" {listed(t.hash[:12] for t in found)}.",
            )
        token = found[0]._replace(**changes)  # type: ignore[arg-type]
        tokens.save(link, token)
    return _document(token)


def _document(token: TokenRecord) -> Document:
    expired = token.expires_at is not None and token.expires_at <= now()
    return {
        "id": token.hash[:12],
        "name": token.name,
        "role": token.role,
        "project": token.project,
        "status": "revoked" if token.revoked_at else "expired" if expired else "active",
        "created_at": timestamp(token.created_at),
        "expires_at": None if token.expires_at is None else timestamp(token.expires_at),
    }


def sign_in(database: Database, secret: str) -> str:
    """A session's own secret, so that the cookie never holds the token."""
    token = identify(database, secret)
    if token is None:
        raise invalid_token()
    session = secrets.token_urlsafe(32)
    with database.write() as link:
        tokens.add_session(link, _hash(session), token.hash, now() + SESSION_SECONDS * 10**6)
    return session


def sign_out(database: Database, session: str) -> None:
    with database.write() as link:
        tokens.end_session(link, _hash(session))


def csrf_token(session: str) -> str:
    return _hash("csrf " + session)


def invalid_token() -> Unauthorized:
    return Unauthorized(
        "invalid_token", "The token is unknown, expired or revoked. Ask an admin for a new one."
    )
