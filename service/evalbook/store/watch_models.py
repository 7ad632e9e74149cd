"""The tables of watches and their alerts."""

from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from evalbook.store.models import Base, TextKey
from evalbook.store.types import Json


class Watch(Base):
    __tablename__ = "watches"

    project: Mapped[TextKey]
    name: Mapped[TextKey]
    settings: Mapped[Any] = mapped_column(Json(Any))
