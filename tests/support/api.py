"""Calls the API in process, and holds every JSON reply to the OpenAPI document."""

import io
from functools import cache
from urllib.parse import quote

import numpy as np
import orjson
from jsonschema_rs import validator_for

from evalbook.store.unused_objects import TIDY_BUCKET
from evalbook.store.watches import WAKE_WATCHES
from tests.support.server import wait_until

_documents = []


@cache
def _validator(reference):
    return validator_for({"$ref": reference, "components": _documents[0]["components"]})


class Api:
    def __init__(self, app, token=None):
        self.app = app
        self.database = app.extensions["database"]
        self.http = app.test_client()
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        if not _documents:
            _documents.append(self.http.get("/openapi.json").json)

    def call(
        self, method, path, body=None, *, expect=None, headers=None, data=None, content_type=None, **query
    ):
        if body is not None:
            data, content_type = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY), "application/json"
        query = {name: value for name, value in query.items() if value is not None}
        response = self.http.open(
            f"/api/v1{quote(path)}",
            method=method,
            data=data,
            content_type=content_type,
            query_string=query,
            buffered=True,
            headers={**self.headers, **(headers or {})},
        )
        assert response.status_code == expect if expect else response.status_code < 300, response.text
        self.last = response
        if not response.is_json:
            return response.data
        document = orjson.loads(response.data)
        _validator(self._schema_of(response, path, method)).validate(document)
        return document

    def _schema_of(self, response, path, method):
        if response.status_code >= 400:
            assert response.mimetype == "application/problem+json"
            return "#/components/schemas/Problem"
        endpoint, _ = self.app.url_map.bind("").match(f"/api/v1{path}", method)
        operations = (each for methods in _documents[0]["paths"].values() for each in methods.values())
        (operation,) = (
            o for o in operations if isinstance(o, dict) and endpoint.endswith("." + o["operationId"])
        )
        return operation["responses"][str(response.status_code)]["content"]["application/json"]["schema"][
            "$ref"
        ]

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def log(self, name, actual=(4, 8, 9), predicted=(5, 7, 9), *, expect=None, headers=None, **labels):
        body = {"name": name, "actual": actual, "predicted": predicted, **labels}
        return self.call("POST", "/runs", body, expect=expect, headers=headers)

    def table(self, name, pairs, *, expect=None, **labels):
        if isinstance(pairs, dict):
            pairs = {
                key: values.tolist() if isinstance(values, np.ndarray) else values
                for key, values in pairs.items()
            }
        return self.call("POST", "/runs", {"name": name, "pairs": pairs, **labels}, expect=expect)

    def file(self, content, content_type="text/csv", name="file", **query):
        data = content.encode() if isinstance(content, str) else content
        return self.call("POST", "/runs", data=data, content_type=content_type, name=name, **query)

    def frame(self, name, frame, **query):
        return self.file(parquet(frame), "application/vnd.apache.parquet", name, **query)

    def compare(self, a="a", b="b", **query):
        return self.get("/compare", a=a, b=b, **query)

    def names(self, **query):
        return [run["name"] for run in self.get("/runs", **query)["runs"]]

    def sql(self, statement):
        with self.database.write() as session:
            result = session.connection().exec_driver_sql(statement)
            return [tuple(row) for row in result] if result.returns_rows else None

    def wait_for_jobs(self):
        waiting = f"SELECT count(*) FROM jobs WHERE kind NOT IN ('{WAKE_WATCHES}', '{TIDY_BUCKET}')"
        wait_until(lambda: self.sql(waiting) == [(0,)])


def parquet(frame, **options):
    file = io.BytesIO()
    frame.write_parquet(file, **options)
    return file.getvalue()
