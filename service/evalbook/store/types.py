"""Column types."""

from typing import Any

import msgspec
from sqlalchemy import Dialect, Text, TypeDecorator

# Text sorts by its bytes, as in SQLite, whatever the server's locale.
TEXT = Text().with_variant(Text(collation="C"), "postgresql")


class Json(TypeDecorator[Any]):
    """A typed value, kept as JSON text."""

    impl = TEXT
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        self._decode = msgspec.json.Decoder(kind).decode

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self._decode(value)
