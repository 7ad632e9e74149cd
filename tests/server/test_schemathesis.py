"""Requests generated from the OpenAPI document: no 500, and no reply outside the schema."""

import os

import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from evalbook.services.admin import access
from evalbook.services.caller import Caller

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLES = int(os.environ.get("SCHEMATHESIS_EXAMPLES", "12"))
# Random text names no run or column, so these take its place to reach the code behind the lookups.
REAL = {
    **dict.fromkeys(("run", "a", "b", "candidate", "baseline"), ("one", "two", "three")),
    **dict.fromkeys(
        ("by", "average_by", "group", "time", "x", "y", "sort"),
        ("x", "kind", "day", "none", "flag", "actual", ""),
    ),
    **dict.fromkeys(
        ("metric", "metrics"), ("rmse", "mase", "max_ae", "spearman_r", "mean_error", "coverage")
    ),
    "where": ("x > 1", "x > 99", "actual is not null", "n > 0"),
}


def test_generated_requests(api):
    columns = {
        "x": [1, 2, None],
        "kind": ["a", "b", "a"],
        "day": ["2026-01-01"] * 3,
        "none": [None] * 3,
        "flag": [True, False, None],
    }
    api.table(
        "one",
        {**columns, "actual": [4, 8, 9], "predicted": [5, 7, 9]},
        columns={"quantiles": {"0.5": "predicted"}},
    )
    api.table("two", {**columns, "actual": [4, 8, 9], "predicted": [0, 1e300, -3]})
    api.table("three", {**columns, "actual": [4, 8, 9], "predicted": [1, 2, 3], "sample_weight": [0, 0, 1]})
    for name in REAL["run"]:
        api.call("PUT", f"/aliases/{name}", {"run": name})
    headers = {"Authorization": "Bearer " + access.create_token(Caller(api.database), "fuzz", "admin").secret}
    schema = schemathesis.openapi.from_wsgi("/openapi.json", api.app)
    operations = [result.ok() for result in schema.get_all_operations()]
    for operation in operations:
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)

        @settings(max_examples=EXAMPLES)
        @given(cases, st.randoms(use_true_random=False))
        def check(case, random):
            if case.method != "PATCH" and random.random() < 0.7:
                for values in (case.path_parameters, case.query, case.body):
                    for name in list(values) if isinstance(values, dict) else ():
                        if name in REAL:
                            values[name] = random.choice(REAL[name])
                        elif name in ("project", "cursor"):
                            del values[name]
            case.call_and_validate(headers=headers, checks=CHECKS)

        check()
    assert len(operations) > 30
