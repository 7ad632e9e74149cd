"""Routes that log, find, edit and delete runs, and those for aliases and projects."""

from typing import Any

from flask import Response, after_this_request, request

from evalbook.api import downloads
from evalbook.api.parsing import checked_name
from evalbook.api.routing import Routes
from evalbook.api.schemas import inputs, queries
from evalbook.api.schemas.replies import listing
from evalbook.api.uploads import Upload
from evalbook.domain.run import AliasMove, PinnedRun, Preview, Project, Run, RunPage
from evalbook.errors import Invalid
from evalbook.formats.sheet import ReadOptions
from evalbook.protocol import limits, tables
from evalbook.services.caller import Caller
from evalbook.services.runs import aliases, batches, log, manage, search
from evalbook.services.runs.preview import preview as preview_table
from evalbook.services.runs.registration import Origin

run_routes = Routes("runs", "Log, find, edit and delete runs.")

IDEMPOTENCY_KEY = {"Idempotency-Key": "A repeat gives the first result and stores nothing."}
alias_routes = Routes("aliases", "Pin names such as @champion to runs.")
project_routes = Routes("projects", "A project exists for as long as it has runs.")


def origin_of(upload: Upload) -> Origin:
    origin = Origin(request.headers.get("Idempotency-Key"), upload.labels.pop("restore", None))
    limits.REFERENCE_CHARS.enforce(len(origin.key or ""), "characters in Idempotency-Key", "Use a UUID.")
    return origin


@run_routes(
    "POST",
    "/runs",
    Run,
    inputs.LogQuery,
    inputs.RunBody,
    status=201,
    upload=True,
    headers=IDEMPOTENCY_KEY,
)
def log_run(caller: Caller, upload: Upload) -> Run:
    """Log a run

    Send two arrays, a JSON table, or a file with its labels and roles in the query.
    """
    labels, options = upload.labels, ReadOptions(**upload.options)
    if "name" not in labels:
        raise Invalid(
            "invalid_field", "The run has no `name`. Give it in the JSON body, or in the query for a file."
        )
    origin = origin_of(upload)
    if labels.pop("status", None) != "open":
        run = log.log_run(caller, labels, *upload.read(options), origin)
    elif upload.inline:
        raise Invalid("invalid_pairs", "An open run starts without pairs. Send them as batches.")
    else:
        run = batches.open_run(caller, labels, options, origin)

    @after_this_request
    def locate(response: Response) -> Response:
        response.headers["Location"] = f"{request.script_root}{request.path}/{run.id}"
        return response

    return run


@run_routes("POST", "/preview", Preview, inputs.FileQuery, inputs.PairsBody, upload=True)
def preview(caller: Caller, upload: Upload) -> Preview:
    """See which columns of a table would be taken, without storing it"""
    return preview_table(*upload.read(ReadOptions(**upload.options)))


@run_routes("GET", "/runs", RunPage, queries.RunsQuery, table=tables.RUNS)
def list_runs(caller: Caller, **query: Any) -> RunPage:
    """Search runs"""
    return search.list_runs(caller, **query)


@run_routes("GET", "/fields", listing("SearchFields", fields=str))
def list_fields(caller: Caller) -> dict[str, list[str]]:
    """The fields that a project's runs can be searched by"""
    return {"fields": search.list_fields(caller)}


@run_routes("GET", "/runs/<run>", Run, queries.RunQuery, downloads=downloads.HTML)
def get_run(caller: Caller, run: str, revision: int | None = None, **query: Any) -> Run | Response:
    """Read a run

    `run` is an id, a name, `name@3`, `name@previous`, `@alias` or `name@all`.
    """
    if query.get("format") == "html":
        return downloads.report("run", caller, run=run)
    return manage.get_run(caller, run, revision)


@run_routes("GET", "/resolve", Run, queries.ResolveQuery)
def resolve_run(caller: Caller, run: str, revision: int | None = None) -> Run:
    """Read a run whose name cannot go in a path"""
    return manage.get_run(caller, run, revision)


@run_routes("PATCH", "/runs/<run>", Run, body=inputs.RunEdit)
def edit_run(caller: Caller, run: str, body: dict[str, Any]) -> Run:
    """Edit a run's labels"""
    return manage.edit_run(caller, run, body)


@run_routes("DELETE", "/runs/<run>", None)
def delete_run(caller: Caller, run: str) -> None:
    """Delete a run for good"""
    manage.delete_run(caller, run)


@alias_routes("GET", "/aliases", listing("Aliases", aliases=PinnedRun))
def list_aliases(caller: Caller) -> dict[str, list[PinnedRun]]:
    """A project's aliases"""
    return {"aliases": aliases.list_aliases(caller)}


@alias_routes("PUT", "/aliases/<path:alias>", PinnedRun, body=inputs.AliasTarget)
def set_alias(caller: Caller, alias: str, body: dict[str, Any]) -> PinnedRun:
    """Pin `@alias` to a run"""
    return aliases.set_alias(caller.narrowed(body), _alias_name(alias), body["run"])


@alias_routes("DELETE", "/aliases/<path:alias>", None)
def delete_alias(caller: Caller, alias: str) -> None:
    """Delete an alias"""
    aliases.delete_alias(caller, _alias_name(alias))


@alias_routes("GET", "/aliases/<path:alias>/moves", listing("AliasMoves", moves=AliasMove))
def list_alias_moves(caller: Caller, alias: str) -> dict[str, list[AliasMove]]:
    """Who moved an alias, and when, newest first"""
    return {"moves": aliases.list_moves(caller, _alias_name(alias))}


def _alias_name(alias: str) -> str:
    return checked_name("alias", alias.removeprefix("@"))


@project_routes("GET", "/projects", listing("Projects", projects=Project))
def list_projects(caller: Caller) -> dict[str, list[Project]]:
    """Projects with their counts"""
    return {"projects": search.list_projects(caller)}
