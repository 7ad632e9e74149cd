"""The questions that can be answered with a report."""

from typing import Any

from marshmallow import Schema, ValidationError, validates_schema

from evalbook.api.schemas import fields as f
from evalbook.api.schemas import queries
from evalbook.api.schemas.actuals import RevisedRows


class _Format(Schema):
    format = f.choice("json", "html", about="`html` sends the page as one file that opens with no network.")


class CompareOrReport(queries.CompareQuery, _Format):
    pass


class RunOrReport(RevisedRows, queries.Averaged, queries.Dependence, queries.By, _Format):
    @validates_schema
    def _check_report_only(self, query: dict[str, Any], **_: Any) -> None:
        shaping = query.keys() - {"project", "split", "dataset", "revision", "format", "confidence"}
        if shaping and query.get("format") != "html":
            raise ValidationError(
                "It shapes a report. Add format=html, or ask for the metrics.", min(shaping)
            )
