"""Routes for admins to manage tokens."""

from typing import Any

from flask import g

from evalbook.api.routing import Routes, needs
from evalbook.api.schemas import inputs
from evalbook.api.schemas.replies import listing
from evalbook.domain.access import Token
from evalbook.errors import Forbidden
from evalbook.services.admin import access
from evalbook.services.caller import Caller

token_routes = Routes("tokens", "Who may read, write and administer.")


@token_routes("GET", "/tokens", listing("Tokens", tokens=Token))
@needs("admin")
def list_tokens(caller: Caller) -> dict[str, list[Token]]:
    """List tokens

    A project's admin sees only that project's.
    """
    return {"tokens": access.list_tokens(_administered(caller))}


@token_routes("POST", "/tokens", Token, body=inputs.TokenRequest, status=201)
@needs("admin")
def create_token(caller: Caller, body: dict[str, Any]) -> Token:
    """Create a token

    Its secret is in this reply alone.
    """
    return access.create_token(_administered(caller), **body)


@token_routes("PATCH", "/tokens/<token>", Token, body=inputs.TokenExpiry)
@needs("admin")
def expire_token(caller: Caller, token: str, body: dict[str, Any]) -> Token:
    """Set when a token expires"""
    return access.expire_token(_administered(caller), token, body["expires_at"])


@token_routes("DELETE", "/tokens/<token>", None)
@needs("admin")
def revoke_token(caller: Caller, token: str) -> None:
    """Revoke a token, by its name or id"""
    access.revoke_token(_administered(caller), token)


def _administered(caller: Caller) -> Caller:
    if g.token is None:
        # The first token locks everyone else out, so it takes access to the database itself.
        raise Forbidden("no_tokens", "Create the first token with `evalbook token create NAME --role admin`.")
    return caller
