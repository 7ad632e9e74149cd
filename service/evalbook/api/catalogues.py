"""Routes for projects, aliases, the metric catalogue and tokens."""

from typing import Any

from flask import g
from marshmallow import Schema

from evalbook.api import parsing, replies
from evalbook.api.routing import Routes, needs
from evalbook.api.schemas import fields, inputs
from evalbook.errors import Forbidden
from evalbook.services import access, evaluation, runs
from evalbook.services.scope import Document, Scope

route = Routes("catalogues", "Projects, aliases, metrics and tokens.")

_ALIAS = Schema.from_dict({"alias": fields.name()})()


@route("GET", "/projects", replies.Projects)
def list_projects(scope: Scope) -> Document:
    """Projects with their counts"""
    return runs.list_projects(scope)


@route("GET", "/metrics", replies.Catalogue)
def list_metrics(scope: Scope) -> Document:
    """The catalogue of metrics"""
    return evaluation.catalogue()


@route("GET", "/fields", replies.SearchFields)
def list_fields(scope: Scope) -> Document:
    """The fields that a project's runs can be searched by"""
    return runs.list_fields(scope)


@route("GET", "/aliases", replies.Aliases)
def list_aliases(scope: Scope) -> Document:
    """A project's aliases"""
    return runs.list_aliases(scope)


@route("PUT", "/aliases/<path:alias>", replies.Alias, body=inputs.AliasTarget)
def set_alias(scope: Scope, alias: str, body: dict[str, Any]) -> Document:
    """Pin `@alias` to a run"""
    return runs.set_alias(scope.within(body.get("project")), _alias(alias), body["run"])


@route("DELETE", "/aliases/<path:alias>", None)
def delete_alias(scope: Scope, alias: str) -> None:
    """Delete an alias"""
    runs.delete_alias(scope, _alias(alias))


def _alias(text: str) -> str:
    return str(parsing.load(_ALIAS, {"alias": text.removeprefix("@")}, "parameter")["alias"])


@route("GET", "/tokens", replies.Tokens)
@needs("admin")
def list_tokens(scope: Scope) -> Document:
    """List tokens

    A project's admin sees only that project's.
    """
    return access.list_tokens(_administered(scope))


@route("POST", "/tokens", replies.Token, body=inputs.TokenRequest, status=201)
@needs("admin")
def create_token(scope: Scope, body: dict[str, Any]) -> Document:
    """Create a token

    Its secret is in this reply alone.
    """
    return access.create_token(_administered(scope), **body)


@route("PATCH", "/tokens/<token>", replies.Token, body=inputs.TokenExpiry)
@needs("admin")
def expire_token(scope: Scope, token: str, body: dict[str, Any]) -> Document:
    """Set when a token expires"""
    return access.expire_token(_administered(scope), token, body["expires_at"])


@route("DELETE", "/tokens/<token>", None)
@needs("admin")
def revoke_token(scope: Scope, token: str) -> None:
    """Revoke a token, by its name or id"""
    access.revoke_token(_administered(scope), token)


def _administered(scope: Scope) -> Scope:
    if g.token is None:
        # The first token locks everyone else out, so it takes access to the database itself.
        raise Forbidden("no_tokens", "Create the first token with `evalbook token create NAME --role admin`.")
    return scope
