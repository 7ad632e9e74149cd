"""Pages, rendered with Jinja over the same services as the API."""

from flask import Flask, Response, make_response, redirect, render_template

from evalbook.errors import Mixed, Problem
from evalbook.web import assets, forms, helpers, model_pages, pages, run_pages, sessions
from evalbook.web.page_words import in_page_words


def install(app: Flask) -> None:
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    forms.install(app)
    app.context_processor(helpers.context)
    app.jinja_env.globals.update(helpers.GLOBALS)
    app.extensions["reports"] = run_pages.REPORTS
    for module in (assets, model_pages, pages, run_pages, sessions):
        app.register_blueprint(module.blueprint)


def error_page(status: int, detail: str, problem: Problem | None = None) -> Response:
    if status == 401:
        return make_response(redirect(sessions.sign_in_address()))
    splits = problem.values if isinstance(problem, Mixed) and problem.label == "split" else []
    page = render_template("error.html", status=status, detail=in_page_words(detail), splits=splits)
    return make_response(page, status)
