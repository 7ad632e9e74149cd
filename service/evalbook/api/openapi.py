"""The OpenAPI document. It takes longer to build than the whole application, so it waits to be asked for."""

from collections.abc import Iterable
from typing import Any

from flask import Flask
from flask_smorest import Api, Blueprint

from evalbook import __version__
from evalbook.api.routing import PREFIX, Routes
from evalbook.api.schemas.examples import add_examples
from evalbook.api.schemas.replies.common import describe_forms

_DESCRIPTION = "Keeps regression evaluations as pairs, and tells whether b is really better than a."


def document(resources: Iterable[Routes]) -> dict[str, Any]:
    app = Flask(__name__)  # It serves nothing: flask-smorest reads the paths from its rules.
    app.config.update(API_TITLE="evalbook", API_VERSION=__version__, OPENAPI_VERSION="3.1.0")
    api = Api(app, spec_kwargs={"info": {"description": _DESCRIPTION}, "security": [{"token": []}, {}]})
    api.ma_plugin.converter.add_attribute_function(describe_forms)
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
