"""Routes that free the pairs of a model's old runs, and carry their totals into and out of an export."""

from typing import Any

from marshmallow import fields

from evalbook.api.routing import Routes, entered
from evalbook.api.schemas import fields as f
from evalbook.api.schemas.inputs import InProject
from evalbook.domain.pruning import Pruned, PrunedPage
from evalbook.protocol import limits
from evalbook.services.caller import Caller
from evalbook.services.models import pruned_export, pruning

prune_routes = Routes("pruning", "Free the pairs of old runs, and keep their history.")


class _NameAndDay(InProject):
    name = f.name(required=True)
    before = fields.Date(
        required=True,
        metadata=f.described("A day in UTC. Runs whose rows all lie before it are deleted."),
        error_messages={"invalid": "Must be a day such as 2026-01-31."},
    )


class PruneRequest(_NameAndDay):
    pending = fields.Boolean(metadata=f.described("Also delete runs that have pending rows."))
    dry_run = fields.Boolean(metadata=f.described("Only say what would go."))


class RestoredTotals(_NameAndDay):
    totals = fields.List(fields.Dict(), load_default=list)
    replaced = fields.Dict(f.text(), fields.String(), load_default=dict)


class PrunedQuery(InProject):
    cursor = fields.String()


@prune_routes("POST", "/prune", Pruned, InProject, PruneRequest)
def prune(caller: Caller, body: dict[str, Any]) -> Pruned:
    """Delete a name's old runs, and keep their daily totals

    Rows from before the day can no longer be logged under the name.
    """
    return pruning.prune(entered(caller.narrowed(body)), **body)


@prune_routes("GET", "/pruned", PrunedPage, PrunedQuery)
def list_pruned(caller: Caller, cursor: str | None = None) -> PrunedPage:
    """List what pruning has kept, for an export"""
    return pruned_export.page(caller, cursor)


@prune_routes("POST", "/pruned", None, InProject, RestoredTotals, body_limit=limits.JSON_BYTES)
def restore_pruned(caller: Caller, body: dict[str, Any]) -> None:
    """Restore what pruning has kept, for an import"""
    pruned_export.restore(entered(caller.narrowed(body)), **body)
