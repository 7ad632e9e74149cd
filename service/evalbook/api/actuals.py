"""Routes for actuals that come after their predictions, or are corrected."""

from typing import Any

from flask import Response

from evalbook.api import downloads
from evalbook.api.routing import Routes
from evalbook.api.runs import IDEMPOTENCY_KEY, origin_of
from evalbook.api.schemas import actuals as schemas
from evalbook.api.schemas import queries
from evalbook.api.schemas.inputs import InProject
from evalbook.api.uploads import Upload
from evalbook.concurrency import admitted_as_heavy
from evalbook.domain.actuals import Post, PostPage
from evalbook.domain.links import LinksPage
from evalbook.errors import Invalid
from evalbook.formats.sheet import ReadOptions
from evalbook.services.actuals import manage, posting
from evalbook.services.caller import Caller
from evalbook.services.runs import links

actual_routes = Routes("actuals", "Post actuals by id, before or after their predictions.")


@actual_routes(
    "POST",
    "/actuals",
    Post,
    schemas.ActualsQuery,
    schemas.ActualsBody,
    upload=True,
    headers=IDEMPOTENCY_KEY,
)
def post_actuals(caller: Caller, upload: Upload) -> Post:
    """Post actuals to a dataset

    They fill the pending rows of its runs, and are kept for runs that come later.
    """
    if not upload.labels.get("dataset"):
        raise Invalid(
            "invalid_field",
            "The post has no `dataset`. Give it in the JSON body, or in the query for a file.",
        )
    if upload.file is None and not upload.inline:
        raise Invalid("invalid_pairs", 'Give the ids and actuals as a table in "pairs", or as a file.')
    origin = origin_of(upload)
    sheet, options = upload.read(ReadOptions(**upload.options))
    return posting.post_actuals(caller, posting.Intent(**upload.labels), sheet, options, origin)


@actual_routes("GET", "/actuals", PostPage, queries.PostsQuery)
def list_posts(caller: Caller, **query: Any) -> PostPage:
    """List the posts of actuals, the latest first"""
    return manage.list_posts(caller, **query)


@actual_routes(
    "GET", "/actuals/<post>/pairs", None, queries.PostFileQuery, downloads=list(downloads.FORMATS.values())
)
def download_post(caller: Caller, post: str, format: str = "csv") -> Response:
    """Download a post's ids and actuals, with the values that they superseded"""
    with admitted_as_heavy():
        return downloads.send(manage.download(caller, post, format), downloads.FORMATS[format])


@actual_routes("GET", "/links", LinksPage, schemas.LinksQuery)
def list_links(caller: Caller, cursor: str | None = None) -> LinksPage:
    """List the posts that have reached each run, as an export keeps them"""
    return links.list_links(caller, cursor)


@actual_routes("DELETE", "/actuals/<post>", None, InProject)
def undo_post(caller: Caller, post: str) -> None:
    """Undo a dataset's latest post"""
    manage.undo(caller, post)
