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
    "Finish": {"batches": 1},
    "GateRequest": {"candidate": "ridge", "rules": [{"metric": "mae", "max": 1}]},
    "WatchRequest": {"name": ["ridge"], "metric": "mae", "every": "week", "min_worsening": 0.1},
    "ModelChange": {"name": "ridge", "baseline_from": "2026-01-01"},
    "PruneRequest": {"name": "ridge", "before": "2026-01-01", "dry_run": True},
    "RestoredTotals": {"name": "old-ridge", "before": "2026-01-01", "totals": []},
    "TokenRequest": {"name": "dashboard", "role": "read"},
    "TokenExpiry": {"expires_at": "2099-01-01T00:00:00Z"},
}
_IN_PATHS = {
    "run": "ridge",
    "number": 0,
    "alias": "example",
    "metric": "example",
    "watch": "example",
    "token": "dashboard",
}
_DESCRIPTION = "Keeps regression evaluations as pairs, and tells whether b is really better than a."


def add_examples(spec: dict[str, Any]) -> None:
    """Only routes with a body get their path filled in, so that no deletion is one click away."""
    for name, body in _BODIES.items():
        spec["components"]["schemas"][name]["examples"] = [body]
    for path in spec["paths"].values():
        for operation in (each for each in path.values() if "requestBody" in each):
            for parameter in path.get("parameters", ()):
                filled = {"example": _IN_PATHS[parameter["name"]]}
                if parameter["name"] == "run" and "batches" in operation["tags"]:
                    filled = {"description": 'The id of a run that was logged with "status": "open".'}
                operation["parameters"].append(parameter | filled)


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
    spec = dict(api.spec.to_dict())
    add_examples(spec)
    return spec
