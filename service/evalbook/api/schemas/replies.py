"""The marshmallow schemas of replies, derived from dataclasses and the marks of `domain/marks.py`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from datetime import date
from functools import cache, reduce
from inspect import getmembers
from operator import attrgetter, or_
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from marshmallow import Schema, fields, missing, validate

from evalbook.domain.marks import InReply

_SCALARS = {str: fields.String, int: fields.Integer, float: fields.Float, bool: fields.Boolean}

# Generated clients name their classes after the OpenAPI document's, which differ from ours for these.
_PUBLISHED_NAMES = {
    "AlertPage": "Alerts",
    "BoardEntry": "Entry",
    "ColumnDescription": "Column",
    "Evaluation": "Metrics",
    "FileOrigin": "File",
    "GateResult": "Gate",
    "LevelScores": "Level",
    "MetricDifference": "Difference",
    "OverallStanding": "Overall",
    "PinnedRun": "Alias",
    "RuleResult": "Ruling",
    "ScoredSlice": "Slice",
    "SliceResult": "SliceRuling",
    "StoredBatch": "Batch",
}


class ProblemSchema(Schema):
    """An error, as RFC 9457 has it."""

    type = fields.Constant("about:blank", metadata={"type": "string"})
    title = fields.String(required=True)
    status = fields.Integer(required=True)
    code = fields.String(required=True)
    detail = fields.String(required=True)


@cache
def schema_of(answer: type) -> type[Schema]:
    """The schema that dumps a dataclass. A schema is returned as it is."""
    if issubclass(answer, Schema):
        return answer
    name = _PUBLISHED_NAMES.get(answer.__name__, answer.__name__)
    return Schema.from_dict(dict(_fields_of(answer)), name=name)


def listing(name: str, **lists: type) -> type[Schema]:
    """The schema of a dict of lists: `listing("Tokens", tokens=Token)` dumps `{"tokens": [...]}`."""
    declared = {key: _field(GenericAlias(list, item), required=True) for key, item in lists.items()}
    return Schema.from_dict(dict(declared), name=name)


def describe_union(converter: Any, field: fields.Field[Any], **_: Any) -> dict[str, Any]:
    """The OpenAPI keywords of a field that holds one of several dataclasses."""
    if not isinstance(field, _Field) or not field.alternatives:
        return {}
    schemas = [converter.resolve_nested_schema(schema) for schema in field.alternatives]
    return {"anyOf": [*schemas, {"type": "null"}] if field.allow_none else schemas}


class _Field(fields.Field[Any]):
    """Mixed into marshmallow's fields. It dumps a plain value in one call, since a page has thousands."""

    read: Callable[[Any], Any] | None = None  # Without it, marshmallow finds the value.
    read_owner: Callable[[Any], Any] | None = None  # Gives the flattened dataclass, if that may be None.
    convert: Callable[[Any], Any] | None = None  # Without it, marshmallow converts the value.
    omitted = False
    alternatives: Sequence[Schema] = ()

    def serialize(self, attr: str, obj: Any, accessor: Any = None, **kwargs: Any) -> Any:
        if self.read is None:
            return super().serialize(attr, obj, accessor, **kwargs)
        if self.read_owner and self.read_owner(obj) is None:
            return missing
        value = self.read(obj)
        if value is None:
            return missing if self.omitted else None
        if self.convert:
            return self.convert(value)
        return super().serialize(attr, obj, lambda *_: value, **kwargs)


@cache
def _mixed(kind: type) -> type[_Field]:
    return type(kind.__name__, (_Field, kind), {})


def _make(kind: type, convert: Callable[[Any], Any] | None, *inner: Any, **options: Any) -> _Field:
    field = _mixed(kind)(*inner, **options)
    field.convert = convert
    return field


def _fields_of(answer: Any, prefix: str = "", owner: str | None = None) -> Iterator[tuple[str, _Field]]:
    """The fields of a dataclass, by their names in a reply. `owner` is a path to it that may give None."""
    for name, hint in _annotations(answer).items():
        types, mark = _unwrap(hint)
        path = prefix + name
        if mark.flattened:
            yield from _fields_of(types[0], f"{path}.", path if NoneType in types else owner)
        elif mark.keys:
            for key in (*mark.keys, *mark.optional_keys):
                yield key, _field(get_args(types[0])[1], attribute=f"{path}.{key}", required=key in mark.keys)
        elif not mark.hidden:
            field = _field(hint, required=not (mark.omitted or owner))
            field.read, field.omitted = attrgetter(path), mark.omitted
            field.read_owner = attrgetter(owner) if owner else None
            yield mark.name or name, field


def _annotations(answer: Any) -> dict[str, Any]:
    """The types of a dataclass's fields, and of its marked properties."""
    kind = get_origin(answer) or answer
    hints = get_type_hints(kind, include_extras=True)
    for name, member in getmembers(kind, lambda member: isinstance(member, property)):
        if get_origin(returned := member.fget.__annotations__["return"]) is Annotated:
            hints[name] = returned
    # This makes the `list[Slice]` of a `SlicePage[ScoredSlice]` a `list[ScoredSlice]`.
    return {
        name: hint[get_args(answer)] if getattr(hint, "__parameters__", ()) else hint
        for name, hint in hints.items()
    }


def _unwrap(hint: Any) -> tuple[list[Any], InReply]:
    """The types that an annotation allows, and all its marks as one."""
    types, options, waiting = [], {}, [hint]
    while waiting:
        each = waiting.pop(0)
        if get_origin(each) in (Annotated, Union, UnionType):
            waiting += get_args(each)
        elif isinstance(each, InReply):
            options.update({name: value for name, value in vars(each).items() if value})
        else:
            types.append(each)
    return types, InReply(**options)


def _field(hint: Any, **options: Any) -> _Field:
    """The field that dumps values of one type."""
    types, mark = _unwrap(hint)
    options["allow_none"] = not mark.omitted and (NoneType in types or Any in types)
    options["metadata"] = dict(mark.openapi)
    types = [each for each in types if each is not NoneType]
    if "type" in mark.openapi:
        return _make(fields.Raw, mark.convert, **options)
    if all(get_origin(each) in (list, tuple) for each in types):
        return _list(reduce(or_, [get_args(each)[0] for each in types]), **options)
    if len(types) > 1:
        of_dataclasses = all(map(is_dataclass, types))
        return _union(types, **options) if of_dataclasses else _make(fields.Raw, None, **options)
    (kind,) = types
    if kind in _SCALARS:
        return _make(_SCALARS[kind], kind, **options)  # Calling the type makes NumPy's numbers Python's.
    if get_origin(kind) is Literal:
        return _make(fields.String, str, validate=validate.OneOf(get_args(kind)), **options)
    if get_origin(kind) is dict:
        values = None if get_args(kind)[1] is Any else _field(get_args(kind)[1])
        is_plain = values is None or values.convert in _SCALARS
        return _make(fields.Dict, dict if is_plain else None, values=values, **options)
    if isinstance(kind, type) and is_dataclass(kind):
        return _make(fields.Nested, None, schema_of(kind), **options)
    if kind is date or kind is Any:
        return _make(fields.Date if kind is date else fields.Raw, None, **options)
    raise TypeError(f"A reply cannot hold {hint}. Mark the field as Hidden, or give it a `convert`.")


def _list(item: Any, **options: Any) -> _Field:
    inner = _field(item)
    field = _make(fields.List, None, inner, **options)
    if convert := inner.convert:
        field.convert = lambda values: [None if each is None else convert(each) for each in values]
    return field


def _union(kinds: list[type], **options: Any) -> _Field:
    schemas = {kind: schema_of(kind)() for kind in kinds}

    def dump(value: Any) -> Any:
        return next(schema for kind, schema in schemas.items() if isinstance(value, kind)).dump(value)

    field = _make(fields.Raw, dump, **options)
    field.alternatives = list(schemas.values())
    return field
