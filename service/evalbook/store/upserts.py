"""INSERT … ON CONFLICT, for which SQLAlchemy has one construct for each database."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from sqlalchemy import Executable
from sqlalchemy.orm import Session

from evalbook.store.models import Base


def upsert(model: type[Base], on_conflict: Callable[[Any], Executable]) -> Callable[[Session], Executable]:
    """Gives a session's form of the statement. `on_conflict` completes the model's INSERT, once."""

    @cache
    def for_dialect(name: str) -> Executable:
        return on_conflict(import_module(f"sqlalchemy.dialects.{name}").insert(model.__table__))

    return lambda session: for_dialect(session.get_bind().dialect.name)


def insert_if_new(model: type[Base]) -> Callable[[Session], Executable]:
    return upsert(model, lambda insert: insert.on_conflict_do_nothing())
