"""The part of the API that defines a project's own metrics."""

from __future__ import annotations

from typing import Literal
from urllib.parse import quote

from evalbook.client.monitor import Monitor
from evalbook.client.results import Result, Row, without_empty
from evalbook.client.transport import Request

_SHOWN = ("name", "formula", "better", "unit")


class Definition(Result):
    """A metric of the project."""

    name: str
    formula: str

    def rows(self) -> list[Row]:
        return [{name: self[name] for name in _SHOWN}]

    def shown_rows(self) -> list[Row]:
        return without_empty(self.rows(), "unit")


class Definitions(Result):
    """The metrics that a project has defined."""

    metrics: list[Row]

    def rows(self) -> list[Row]:
        return [{name: metric[name] for name in _SHOWN} for metric in self.metrics]

    def shown_rows(self) -> list[Row]:
        return without_empty(self.rows(), "unit")


class OwnMetrics(Monitor):
    """Defining, listing and deleting a project's own metrics."""

    def define_metric(
        self,
        name: str,
        formula: str,
        better: Literal["lower", "higher", "nearer zero"] = "lower",
        *,
        unit: str | None = None,
        project: str | None = None,
        restore: bool = False,
    ) -> Definition:
        """Creates a metric or replaces it. Every run of the project gets it, old ones too.

        `restore` is for an import, which must not fail on the limit of the project's total.
        """
        body = {"formula": formula, "better": better, "unit": unit} | ({"restore": True} if restore else {})
        request = Request.json("PUT", _path(name), body)
        request.query = {"project": project}
        return Definition(self._call(request))

    def own_metrics(self, *, project: str | None = None) -> Definitions:
        catalogue = self.get("/metrics", project=project)["metrics"]
        return Definitions(metrics=[metric for metric in catalogue if metric.get("own")])

    def delete_metric(self, name: str, *, project: str | None = None) -> None:
        self._call(Request("DELETE", _path(name), {"project": project}))


def _path(name: str) -> str:
    return f"/metrics/{quote(name, safe='')}"
