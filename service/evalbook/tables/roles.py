"""Which column plays which role: as the sender says, or else by its usual name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from evalbook.errors import Invalid, listed, quoted, unknown

SINGLE = ("weight", "group", "time", "output", "scale")

_UNASKED = {"id": "id", "weight": "sampleweight", "group": "uniqueid", "time": "ds"}
# Words that mark a column as being about the pair, not one of the pair.
_ASIDE = frozenset(
    ["id", "date", "time", "lower", "upper", "lo", "hi", "std", "sd", "error", "count", "is", "horizon"]
)
_NIXTLA_EXTRA = re.compile(r"^(unique_id|ds|cutoff|y|index)$|-(lo|hi)-[\d.]+$|-median$")


@dataclass(frozen=True)
class _Usual:
    names: frozenset[str]
    vague: frozenset[str]  # Also common as features, so any of `names` beats them.
    words: frozenset[str]


def _usual(names: str, vague: str, words: str) -> _Usual:
    return _Usual(*(frozenset(text.split()) for text in (names, vague, words)))


_USUAL = {
    "actual": _usual(
        "actuals ytrue ytest yactual yobs obs observed truth groundtruth true measured",
        "y target targets label labels real",
        "actual actuals true truth observed obs measured",
    ),
    "predicted": _usual(
        "ypred yhat ŷ pred preds prediction predictions forecast fitted",
        "estimate estimated simulated",
        "predicted pred preds prediction predictions forecast forecasted yhat fitted",
    ),
}


@dataclass(frozen=True)
class Roles:
    actual: str
    predicted: str
    id: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    output: str | None = None
    scale: str | None = None
    quantiles: Mapping[str, str] = field(default_factory=dict)

    def document(self) -> dict[str, Any]:
        return {role: columns for role, columns in vars(self).items() if columns}

    @property
    def key(self) -> list[str]:
        """The columns that tell rows apart. A multi-output run repeats each id once per output."""
        extra = [self.output] if self.id and self.output and self.output not in self.id else []
        return [*self.id, *extra]

    @property
    def scored(self) -> list[str]:
        """The columns in which every row needs a finite number."""
        names = [self.actual, self.predicted, self.weight, *self.quantiles.values()]
        return list(dict.fromkeys(name for name in names if name))

    @property
    def labelling(self) -> list[str]:
        """The columns that say which row, group, period or output a pair belongs to."""
        return list(dict.fromkeys(n for n in (*self.id, self.group, self.time, self.output) if n))


def resolve(names: Sequence[str], asked: Mapping[str, Any]) -> Roles:
    found: dict[str, Any] = {}
    for role in ("actual", "predicted", *SINGLE):
        if asked.get(role):
            found[role] = find_column(asked[role], names)
    found["id"] = list(dict.fromkeys(find_column(name, names) for name in asked.get("id") or () if name))
    levels = sorted((asked.get("quantiles") or {}).items(), key=lambda item: float(item[0]))
    found["quantiles"] = {repr(float(level)): find_column(name, names) for level, name in levels}
    found |= {role: columns for role, columns in _unasked(names).items() if role not in asked}
    taken = {*found["id"], *found["quantiles"].values()}
    taken |= {found.get(role) for role in ("actual", "predicted", *SINGLE)}
    for role in ("actual", "predicted"):
        if role not in found:
            free = [name for name in names if name not in taken]
            stand_in = found["quantiles"].get("0.5") if role == "predicted" else None
            found[role] = _only_fit(role, free, names, stand_in)
            taken.add(found[role])
    if found["actual"] == found["predicted"]:
        raise Invalid(
            "invalid_roles",
            f"Column {quoted(found['actual'])} is both `actual` and `predicted`. Name two columns.",
        )
    return Roles(**found)


def guess(names: Sequence[str], asked: Mapping[str, Any]) -> dict[str, Any]:
    """The roles that are clear, in a table whose others may not be."""
    pair = {role: fits[0] for role in _USUAL if len(fits := fitting(role, names)) == 1}
    return {role: columns for role, columns in {**pair, **_unasked(names), **asked}.items() if columns}


def _unasked(names: Sequence[str]) -> dict[str, Any]:
    alike = {role: [name for name in names if _squeezed(name) == usual] for role, usual in _UNASKED.items()}
    return {role: found if role == "id" else found[0] for role, found in alike.items() if len(found) == 1}


def find_column(name: str, names: Sequence[str]) -> str:
    """The column of that name, or the only one that differs in case and spacing alone."""
    if name in names:
        return name
    alike = [other for other in names if _squeezed(other) == _squeezed(name)]
    if len(alike) != 1:
        raise unknown("column", name, names)
    return alike[0]


def recognised(cells: Sequence[str], asked: Mapping[str, Any]) -> int:
    """How many of the pair's two roles a row would fill if it were the header."""
    squeezed = {_squeezed(cell) for cell in cells}
    return sum(
        _squeezed(asked[role]) in squeezed if asked.get(role) else bool(fitting(role, cells))
        for role in _USUAL
    )


def fitting(role: str, names: Sequence[str]) -> list[str]:
    usual = _USUAL[role]
    if literal := [name for name in names if _squeezed(name) == role]:
        return literal
    clear = [
        name
        for name in names
        if _squeezed(name) in usual.names or (_words(name) & usual.words and not _words(name) & _ASIDE)
    ]
    if len(clear) == 1 and _squeezed(clear[0]) in usual.names:
        return clear
    return clear + [name for name in names if _squeezed(name) in usual.vague]


def _only_fit(role: str, free: Sequence[str], names: Sequence[str], stand_in: str | None) -> str:
    fits = fitting(role, free)
    if not fits and stand_in:
        return stand_in
    if not fits and role == "predicted" and {"unique_id", "ds", "y"} <= set(names):
        fits = [name for name in free if not _NIXTLA_EXTRA.search(name)]
    if len(fits) == 1:
        return fits[0]
    if fits:
        raise Invalid(
            "ambiguous_column",
            f"{len(fits)} columns could be `{role}`: {listed(fits)}. Name one with the option `{role}`.",
        )
    raise Invalid(
        "missing_column",
        f"No column looks like `{role}`. The columns are {listed(names)}. Name it with the option"
        f" `{role}`; a file also needs a header row.",
    )


@lru_cache(maxsize=4096)
def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))
