"""The pages for uploads and posts, and the previews that forms need. Changes go through the API itself."""

from flask import Blueprint, Flask, Response, render_template

from evalbook.api import parsing
from evalbook.api.routing import needs, reply
from evalbook.api.schemas.inputs import MetricRequest
from evalbook.api.schemas.queries import PostsQuery
from evalbook.formats import workbook
from evalbook.protocol import limits
from evalbook.services.actuals import manage
from evalbook.services.inspect.metrics import try_formula
from evalbook.web import watch_form
from evalbook.web.helpers import asked, current_caller, shown

blueprint = Blueprint("forms", __name__)
blueprint.add_url_rule("/watches", "save_watch", watch_form.save, methods=["POST"])


def install(app: Flask) -> None:
    app.add_url_rule("/upload", "pages.upload", upload)
    app.register_blueprint(blueprint)


@needs("write")
def upload() -> str:
    current_caller()
    return render_template("upload.html")


@blueprint.get("/actuals")
def post_list() -> str:
    query = asked(PostsQuery, "limit", "cursor")
    page = manage.list_posts(current_caller(), **query)
    # Only a dataset's latest post can be undone, and only the first page shows which that is.
    latest = {} if query.get("cursor") else {post.dataset: post.id for post in reversed(page.posts)}
    return render_template("posts.html", page=page, latest=latest)


@blueprint.post("/upload/sheets")
def sheets() -> Response:
    """A workbook's sheets, to pick from when none could be read."""
    with parsing.whole_body(limits.BODY_BYTES) as data:
        return reply({"sheets": workbook.sheet_names(data)})


@blueprint.post("/runs/<run>/formula")
def formula(run: str) -> Response:
    """What a metric would give on this run, if it were defined."""
    found = try_formula(current_caller(), run, parsing.json_body(MetricRequest())["formula"])
    ((name, value),) = found.metrics.items()
    if value is None:
        return reply({"sentence": f"On this run it is undefined: {found.undefined[name]}"})
    interval = found.intervals[name]
    spread = f" (95% interval: {shown(interval[0], 4)} to {shown(interval[1], 4)})" if interval else ""
    return reply({"sentence": f"On this run it is {shown(value, 4)}{spread}."})
