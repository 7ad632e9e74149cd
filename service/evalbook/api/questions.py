"""Turns checked parameters into the questions of the domain."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

from evalbook.domain.questions import (
    CompareQuestion,
    MetricsQuestion,
    Page,
    RunSearch,
    Slicing,
    Uncertainty,
    Wanted,
)
from evalbook.errors import Invalid
from evalbook.protocol import limits

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Question = TypeVar("Question", bound="DataclassInstance")


def pick(kind: type[Question], query: Mapping[str, Any], **parts: Any) -> Question:
    """Parameters have the names of the fields that they fill."""
    given = {field.name: query[field.name] for field in fields(kind) if field.name in query}
    return kind(**given, **parts)


def for_metrics(query: Mapping[str, Any]) -> MetricsQuestion:
    return pick(MetricsQuestion, query, uncertainty=pick(Uncertainty, query))


def for_comparison(query: Mapping[str, Any]) -> CompareQuestion:
    return pick(CompareQuestion, query, uncertainty=pick(Uncertainty, query))


def slicing(query: Mapping[str, Any]) -> Slicing | None:
    return pick(Slicing, query, page=pick(Page, query)) if query.get("by") else None


def all_slices(query: Mapping[str, Any]) -> Slicing | None:
    """For a route whose `limit` counts something else."""
    return pick(Slicing, query, page=Page(limits.SLICES_PAGE.most)) if query.get("by") else None


def optional_side(query: Mapping[str, Any], name: str, noun: str = "parameter") -> Wanted | None:
    """The reference in `name`, or the search in `name_runs`."""
    reference, where = query.get(name), query.get(f"{name}_runs")
    if reference and where:
        raise Invalid(f"invalid_{noun}", f"`{name}` and `{name}_runs` are both given. Keep one of them.")
    return RunSearch(where) if where else reference or None


def side(query: Mapping[str, Any], name: str, noun: str = "parameter") -> Wanted:
    wanted = optional_side(query, name, noun)
    if wanted is None:
        raise Invalid(
            f"invalid_{noun}", f"`{name}` is missing. Give a run in it, or a search in `{name}_runs`."
        )
    return wanted
