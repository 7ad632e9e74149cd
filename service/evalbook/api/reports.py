"""`format=html`. The pages draw a report, and sit above the API, so they hand it their function."""

from typing import Any

from flask import Response, current_app

from evalbook.services.caller import Caller

HTML = ["text/html"]


def report(page: str, caller: Caller, **path: Any) -> Response:
    response: Response = current_app.extensions["reports"][page](caller, **path)
    return response
