"""Finds columns by name: one that a user has typed, or those whose names suggest the pair."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from evalbook.errors import unknown

# Words that mark a column as being about the pair, not one of the pair.
_ASIDE = frozenset(
    ["id", "date", "time", "lower", "upper", "lo", "hi", "std", "sd", "error", "count", "is", "horizon"]
)


@dataclass(frozen=True)
class _Usual:
    """How the column of one role is usually named: by a whole name, or by a word within its name."""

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


def find_column(name: str, names: Sequence[str]) -> str:
    """The column of that name, or the only one that differs in case and spacing alone."""
    if name in names:
        return name
    alike = [other for other in names if squeezed(other) == squeezed(name)]
    if len(alike) != 1:
        raise unknown("column", name, names)
    return alike[0]


def recognised(cells: Sequence[str], asked: Mapping[str, Any]) -> int:
    """How many of the pair's two roles a row would fill if it were the header."""
    present = {squeezed(cell) for cell in cells}
    filled = 0
    for role in _USUAL:
        if asked.get(role):
            if squeezed(asked[role]) in present:
                filled += 1
        elif fitting(role, cells):
            filled += 1
    return filled


def fitting(role: str, names: Sequence[str]) -> list[str]:
    """The columns whose names suggest this role."""
    usual = _USUAL[role]
    literal = [name for name in names if squeezed(name) == role]
    if literal:
        return literal
    clear = [
        name
        for name in names
        if squeezed(name) in usual.names or (_words(name) & usual.words and not _words(name) & _ASIDE)
    ]
    if len(clear) == 1 and squeezed(clear[0]) in usual.names:
        return clear
    return clear + [name for name in names if squeezed(name) in usual.vague]


@lru_cache(maxsize=4096)
def squeezed(name: str) -> str:
    """A name without its case, spaces and punctuation, unless nothing else would be left."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))
