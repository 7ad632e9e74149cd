"""Routes for names that are pinned to runs."""

from typing import Any

from evalbook.api.names import checked_name
from evalbook.api.routing import Routes
from evalbook.api.schemas import inputs
from evalbook.api.schemas.replies.run import AliasesSchema, AliasMovesSchema, AliasSchema
from evalbook.domain.run import AliasMove, PinnedRun
from evalbook.services.caller import Caller
from evalbook.services.runs import aliases

route = Routes("aliases", "Pin names such as @champion to runs.")


@route("GET", "/aliases", AliasesSchema)
def list_aliases(caller: Caller) -> dict[str, list[PinnedRun]]:
    """A project's aliases"""
    return {"aliases": aliases.list_aliases(caller)}


@route("PUT", "/aliases/<path:alias>", AliasSchema, body=inputs.AliasTarget)
def set_alias(caller: Caller, alias: str, body: dict[str, Any]) -> PinnedRun:
    """Pin `@alias` to a run"""
    return aliases.set_alias(caller.narrowed(body), _checked(alias), body["run"])


@route("DELETE", "/aliases/<path:alias>", None)
def delete_alias(caller: Caller, alias: str) -> None:
    """Delete an alias"""
    aliases.delete_alias(caller, _checked(alias))


@route("GET", "/aliases/<path:alias>/moves", AliasMovesSchema)
def list_alias_moves(caller: Caller, alias: str) -> dict[str, list[AliasMove]]:
    """Who moved an alias, and when, newest first"""
    return {"moves": aliases.list_moves(caller, _checked(alias))}


def _checked(alias: str) -> str:
    return checked_name("alias", alias.removeprefix("@"))
