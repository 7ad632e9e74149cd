"""Routes about models, each of which is all the runs of one name."""

from datetime import UTC
from typing import Any

from marshmallow import fields

from evalbook.api import questions
from evalbook.api.routing import Routes, entered
from evalbook.api.schemas import fields as f
from evalbook.api.schemas import queries
from evalbook.api.schemas.inputs import InProject
from evalbook.domain.history import Timeline
from evalbook.domain.models import AllModelSettings, Models, ModelSettings
from evalbook.protocol import tables
from evalbook.services.caller import Caller
from evalbook.services.history import model_settings, overview

model_routes = Routes("models", "Which model needs attention today?")


class ModelChange(InProject):
    name = f.name(required=True)
    baseline_from = fields.Date(
        allow_none=True,
        metadata=f.described("Points before this day are no longer judged. Null judges them all again."),
        error_messages={"invalid": "Must be a day such as 2026-01-31, or null."},
    )
    retired = fields.Boolean(allow_none=True, metadata=f.described("It lasts until the name logs again."))
    exported_at = fields.AwareDateTime(
        default_timezone=UTC,
        metadata=f.described("For an import. If the model was live then, its silence counts from now."),
    )


@model_routes("GET", "/models", Models, queries.ModelsQuery, table=tables.MODELS)
def list_models(caller: Caller, metric: str, **query: Any) -> Models:
    """A row for each name and split, with those that need attention first"""
    return overview.models(caller, metric, questions.pick(Timeline, query), query.get("name", ()))


@model_routes("PATCH", "/models", ModelSettings, InProject, ModelChange)
def edit_model(caller: Caller, body: dict[str, Any]) -> ModelSettings:
    """Give a model a new baseline, or retire it"""
    return model_settings.change(entered(caller.narrowed(body)), body["name"], body)


@model_routes("GET", "/models/settings", AllModelSettings, InProject)
def list_model_settings(caller: Caller) -> AllModelSettings:
    """List the models that have a baseline or are retired"""
    return model_settings.every(caller)
