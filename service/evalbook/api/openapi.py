"""The OpenAPI document. It takes longer to build than the whole application, so it waits to be asked for."""

from collections.abc import Iterable
from typing import Any

from flask import Flask
from flask_smorest import Api, Blueprint

from evalbook import __version__
from evalbook.api.routing import PREFIX, Routes
from evalbook.api.schemas.replies import describe_union

_PAIRS = {"actual": [4, 8, 9], "predicted": [5, 7, 9]}
_BODIES = {
    "RunBody": {"name": "ridge", **_PAIRS, "params": {"alpha": 0.1}},
    "PairsBody": _PAIRS,
    "RunEdit": {"note": "Trained on last year's sales.", "tags": {"team": "pricing"}},
    "AliasTarget": {"run": "ridge"},
    "MetricRequest": {"formula": "mean(if(error < 0, -3 * error, error))", "better": "lower"},
    "ActualsBody": {"dataset": "deliveries", "pairs": {"id": [1, 2], "actual": [28, 15]}},
}
_DESCRIPTION = "Keeps regression evaluations as pairs, and tells whether b is really better than a."


def add_examples(schemas: dict[str, dict[str, Any]]) -> None:
    for name, body in _BODIES.items():
        schemas[name]["examples"] = [body]


def document(resources: Iterable[Routes]) -> dict[str, Any]:
    app = Flask(__name__)  # It serves nothing: flask-smorest reads the paths from its rules.
    app.config.update(API_TITLE="evalbook", API_VERSION=__version__, OPENAPI_VERSION="3.1.0")
    api = Api(app, spec_kwargs={"info": {"description": _DESCRIPTION}, "security": [{"token": []}, {}]})
    api.ma_plugin.converter.add_attribute_function(describe_union)
    api.DEFAULT_ERROR_RESPONSE_NAME = None
    api.spec.components.security_scheme("token", {"type": "http", "scheme": "bearer"})
    for routes in resources:
        blueprint = Blueprint(routes.name, __name__, url_prefix=PREFIX, description=routes.description)
        for method, path, view, operation in routes.declared:
            documented = blueprint.doc(operationId=view.__name__, **operation.documentation())
            blueprint.route(path, methods=[method])(documented(view))
        api.register_blueprint(blueprint)
    add_examples(api.spec.components.schemas)
    return dict(api.spec.to_dict())
