"""Bodies that work as they stand, for "Try it out" in the API docs."""

from typing import Any

_PAIRS = {"actual": [4, 8, 9], "predicted": [5, 7, 9]}
_BODIES = {
    "RunBody": {"name": "ridge", **_PAIRS, "params": {"alpha": 0.1}},
    "PairsBody": _PAIRS,
    "RunEdit": {"note": "Trained on last year's sales.", "tags": {"team": "pricing"}},
    "AliasTarget": {"run": "ridge"},
    "MetricRequest": {"formula": "mean(if(error < 0, -3 * error, error))", "better": "lower"},
    "ActualsBody": {"dataset": "deliveries", "pairs": {"id": [1, 2], "actual": [28, 15]}},
}


def add_examples(schemas: dict[str, dict[str, Any]]) -> None:
    for name, body in _BODIES.items():
        schemas[name]["examples"] = [body]
