"""The schema of a reply follows from its dataclass."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import orjson
import pytest

from evalbook.api.schemas.replies import schema_of
from evalbook.domain.marks import Flattened, Hidden, InReply, Omitted, Shown, Timestamp


@dataclass
class Origin:
    city: str | None


@dataclass
class Parcel:
    weight: float
    sizes: list[float | None]
    sent_at: Timestamp | None = None
    code: Hidden[str] = "secret"
    note: Annotated[Omitted[str | None], InReply(name="remark")] = None
    origin: Flattened[Origin | None] = None

    @property
    def heavy(self) -> Shown[bool]:
        return self.weight > 10

    @property
    def grams(self) -> float:
        return self.weight * 1000


def dumped(answer):
    return orjson.loads(orjson.dumps(schema_of(type(answer))().dump(answer)))


def test_absent_values_are_null_unless_they_are_marked():
    assert dumped(Parcel(1.5, [])) == {"weight": 1.5, "sizes": [], "sent_at": None, "heavy": False}


def test_marks_rename_flatten_and_convert():
    found = dumped(Parcel(1.5, [], sent_at=10**6, note="", origin=Origin(None)))
    assert (found["sent_at"], found["remark"], found["city"]) == ("1970-01-01T00:00:01Z", "", None)


def test_numpy_numbers_become_json_numbers():
    found = dumped(Parcel(np.float64(11), [np.float32(2), None]))
    assert (found["weight"], found["sizes"], found["heavy"]) == (11, [2, None], True)


def test_only_what_is_always_there_is_required():
    required = {name for name, field in schema_of(Parcel)().fields.items() if field.required}
    assert required == {"weight", "sizes", "sent_at", "heavy"}


def test_a_type_that_json_lacks_is_refused_when_the_route_is_declared():
    @dataclass
    class Answer:
        data: bytes

    with pytest.raises(TypeError, match="Mark the field as Hidden"):
        schema_of(Answer)
