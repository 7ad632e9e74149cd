"""The route that lists projects."""

from evalbook.api.routing import Routes
from evalbook.api.schemas.replies.run import ProjectsSchema
from evalbook.domain.run import Project
from evalbook.services.caller import Caller
from evalbook.services.runs import search

route = Routes("projects", "A project exists for as long as it has runs.")


@route("GET", "/projects", ProjectsSchema)
def list_projects(caller: Caller) -> dict[str, list[Project]]:
    """Projects with their counts"""
    return {"projects": search.list_projects(caller)}
