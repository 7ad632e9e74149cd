"""Params and other single values as JSON can hold them: whole, and the same in every process."""

import contextlib
import datetime
import decimal
import enum
import functools
import hashlib
import inspect
import math
import os
import random
import re
import sys
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from evalbook.protocol.masking import masked, masked_shallow

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# An object may hold a whole data set. Past these sizes, its text is shortened.
_LONGEST_TEXT = 4000
_DEEPEST_TEXT = 24
_OTHER = object()  # Not a single value.

# The ids of the objects that a value lies in. One that holds itself must not be followed for ever.
Parents = tuple[int, ...]
# Objects by id, with their text, so that each is described once however many others hold it.
Known = dict[int, tuple[Any, str]]


def as_params(given: Any) -> Any:
    """An estimator or a plain object that is given as the params stands for its settings."""
    found = plain(given.get_params() if _is_estimator(given) else given)
    return masked(plain(_attributes(given)) if isinstance(found, str) and _has_no_text(given) else found)


def plain(value: Any, parents: Parents = ()) -> Any:
    """A value as JSON can hold it. Params often hold NumPy scalars, paths, configs and estimators."""
    single = _single(value)
    if single is not _OTHER:
        return single
    if id(value) in parents:
        return "..."
    inside = (*parents, id(value))
    contents = _contents(value)
    if contents is value:
        return _text(value, {})
    if isinstance(contents, dict):
        named = {str(plain(key) if callable(key) else key): each for key, each in contents.items()}
        if len(named) == len(contents):
            return {key: plain(each, inside) for key, each in named.items()}
        contents = list(contents.items())  # The keys 1 and "1" would become one.
    if isinstance(contents, list):
        return [plain(each, inside) for each in contents]
    return plain(contents, inside)


def _single(value: Any) -> Any:
    if value is None or type(value) in (str, bool):
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, int | float | decimal.Decimal | np.floating):
        return _number(value)
    if is_missing_type(type(value)):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, str | range | np.datetime64 | np.timedelta64):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, os.PathLike):
        return plain(os.fspath(value))
    return _OTHER


def is_missing_type(kind: type) -> bool:
    """Whether it is the type of None, or of pandas' NA or NaT."""
    return kind.__name__ in ("NoneType", "NAType", "NaTType")


def _number(value: Any) -> int | float | str:
    if isinstance(value, decimal.Decimal) and value.is_finite():
        if value != int(value) or (int(value.as_tuple().exponent) < 0 and abs(value) < 2**53):
            return float(value) if decimal.Decimal(repr(float(value))) == value else f"{value:f}".rstrip("0")
        value = int(value)
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, (np.float32, np.float16)):
        value = np.format_float_scientific(value)  # The shortest decimal that means it, as it was typed.
    number = float(value)
    return number if math.isfinite(number) else str(number)  # JSON would make null of inf, -inf and nan.


def _contents(value: Any) -> Any:
    """What a container holds, one level down. Anything else comes back as it is."""
    kind = type(value)
    if isinstance(value, type) or _is_estimator(value):
        return value
    if "omegaconf" in sys.modules and sys.modules["omegaconf"].OmegaConf.is_config(value):
        return _resolved(value)
    if kind.__name__.endswith("Namespace"):
        return dict(vars(value))
    if is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in fields(value)}
    if hasattr(kind, "__attrs_attrs__"):
        return {each.name: getattr(value, each.name, None) for each in value.__attrs_attrs__}
    if hasattr(kind, "model_dump") or hasattr(kind, "parse_obj"):  # pydantic 2 and 1
        declared = kind.model_fields if hasattr(kind, "model_fields") else kind.__fields__
        hidden = [name for name, each in declared.items() if getattr(each, "field_info", each).exclude]
        return {name: each for name, each in value if name not in hidden}
    if isinstance(value, Mapping):
        return dict(value.items())
    if hasattr(kind, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, Set):
        return sorted(value, key=_set_order)
    if isinstance(value, Sequence):
        return list(value)
    with contextlib.suppress(TypeError, ValueError):  # As from an array on a GPU. It still has its text.
        return _array_contents(value)
    return value


def _set_order(item: Any) -> tuple[float, str]:
    """The key that sorts a set, whose own order differs between processes."""
    return (item if isinstance(item, int | float) else math.inf, _text(item, {}))


def _array_contents(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "detach") and hasattr(kind, "numpy"):
        return from_tensor(value)
    if value is np.ma.masked:
        return None
    if isinstance(value, np.generic):
        return value.tolist()
    if isinstance(value, np.ndarray):
        # `tolist` would widen float32. The rows of a matrix are matrices, without end.
        return list(value.A if isinstance(value, np.matrix) else value) if value.ndim else value[()]
    if hasattr(kind, "iloc") and value.ndim == 1:  # A pandas Series.
        if list(value.index) == list(range(len(value))):
            return value.to_numpy()
        entries = list(zip(value.index, value.to_numpy(), strict=True))
        return dict(entries) if value.index.is_unique else entries
    if hasattr(kind, "iloc"):
        return dict(value.items())
    if hasattr(kind, "__array__"):
        return np.asarray(value)
    if hasattr(kind, "to_dict"):
        return value.to_dict()
    return value.tolist() if hasattr(kind, "tolist") else value


def from_tensor(tensor: Any) -> Any:
    """A PyTorch tensor as a NumPy array, which has no bfloat16 or float8."""
    tensor = tensor.detach().cpu()
    is_foreign = "bfloat" in str(tensor.dtype) or "float8" in str(tensor.dtype)
    return np.asarray((tensor.float() if is_foreign else tensor).numpy())


def _resolved(config: Any) -> Any:
    """An OmegaConf node's entries. One that is `???`, or cannot be resolved, stays as it was written."""
    omegaconf = sys.modules["omegaconf"]
    entries = omegaconf.OmegaConf.to_container(config, resolve=False)
    for key in list(entries) if isinstance(entries, dict) else range(len(entries)):
        with contextlib.suppress(omegaconf.errors.OmegaConfBaseException):
            entries[key] = config[key]
    return entries


def _text(value: Any, known: Known, depth: int = 0) -> str:
    """Like `repr`, but with no memory address in it, and with nothing left out of a large estimator."""
    if (single := _single(value)) is not _OTHER:
        return repr(value if type(value) is float else masked_shallow(single))
    if depth > _DEEPEST_TEXT:
        return "..."
    if id(value) not in known:
        known[id(value)] = (value, "...")  # For an object that holds itself.
        text = _describe(value, lambda part: _text(part, known, depth + 1))
        if len(text) > _LONGEST_TEXT:
            text = f"{text[:_LONGEST_TEXT]}... {_digest(text)}"
        known[id(value)] = (value, text)
    return known[id(value)][1]


def _describe(value: Any, text: Callable[[Any], str]) -> str:
    """The text of a compound value. Secrets are masked here, while their bounds are still known."""
    if type(value) in (list, tuple):
        items = ", ".join(map(text, masked_shallow(value)))
        return f"[{items}]" if type(value) is list else f"({items})"
    if type(value) is dict:
        entries = masked_shallow(value).items()
        return "{" + ", ".join(f"{text(key)}: {text(each)}" for key, each in entries) + "}"
    if isinstance(value, np.ndarray) and value.size > _LONGEST_TEXT and value.dtype.kind != "O":
        return f"array({value.shape}, {hashlib.sha256(value.tobytes()).hexdigest()[:12]})"
    if (contents := _contents(value)) is not value:
        return text(contents)
    if isinstance(value, FunctionType):
        return _function_text(value, text)
    if isinstance(value, MethodType):
        return f"{text(value.__self__)}.{value.__name__}"
    if isinstance(value, functools.partial):
        return f"partial{text((value.func, *value.args, value.keywords))}"
    if (state := _random_state(value)) is not None:
        return f"{type(value).__name__}({_digest(text(state))})"
    if _is_estimator(value) or _has_no_text(value):
        settings = masked_shallow(_changed_params(value) if _is_estimator(value) else _attributes(value))
        arguments = ", ".join(f"{name}={text(settings[name])}" for name in sorted(settings))
        return f"{type(value).__name__}({arguments})"
    return str(masked(_ADDRESS.sub("", str(value))))


def _is_estimator(value: Any) -> bool:
    return hasattr(type(value), "get_params") and hasattr(type(value), "set_params")


def _changed_params(estimator: Any) -> dict[str, Any]:
    """The params that differ from their defaults, as scikit-learn prints them."""
    declared = inspect.signature(type(estimator).__init__).parameters
    return {
        name: each
        for name, each in estimator.get_params(deep=False).items()
        if name not in declared or repr(each) != repr(declared[name].default)
    }


def _has_no_text(value: Any) -> bool:
    """Whether it prints as only its class and address."""
    kind: Any = type(value)
    return kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__


def _attributes(value: Any) -> dict[str, Any]:
    """The public attributes, whether they are set on the object or, as in configs, on its class."""
    names = [name for name in dir(value) if not name.startswith("_")]
    found = {name: inspect.getattr_static(value, name, None) for name in names}
    slots = {name: getattr(value, name, None) for name in found if inspect.ismemberdescriptor(found[name])}
    own = getattr(value, "__dict__", ())
    return {name: each for name, each in found.items() if name in own or not hasattr(each, "__get__")} | slots


def _random_state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    return value.getstate() if type(value) is random.Random else None


def _function_text(function: FunctionType, text: Callable[[Any], str]) -> str:
    """A function with no name of its own is known by what it does: its code, and the values that it uses."""
    if "<" not in function.__qualname__:
        return f"{function.__module__}.{function.__qualname__}"
    used = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # A variable that has no value yet.
            used.append(cell.cell_contents)
    facts: list[Any] = [_code_facts(function.__code__), function.__defaults__, function.__kwdefaults__]
    facts += [each.__name__ if inspect.ismodule(each) else each for each in used]
    return f"{function.__name__.strip('<>')} {_digest(text(facts))}"


def _code_facts(code: CodeType) -> list[Any]:
    constants = [_code_facts(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
