"""Fields for attributes that are always there and already have their type. A page of runs has thousands."""

from operator import attrgetter
from typing import Any

from marshmallow import fields


class _Ready(fields.Field[Any]):
    def _bind_to_schema(self, field_name: str, parent: Any) -> None:
        super()._bind_to_schema(field_name, parent)
        self._read = attrgetter(self.attribute or field_name)

    def serialize(self, attr: str, obj: Any, accessor: Any = None, **kwargs: Any) -> Any:
        return self._read(obj)


class String(_Ready, fields.String):
    pass


class Integer(_Ready, fields.Integer):
    pass


class Dict(_Ready, fields.Dict):
    pass
