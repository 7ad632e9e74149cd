"""Which column plays which role: as the sender says, or else by its usual name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from evalbook.errors import Invalid, listed, quoted
from evalbook.formats.column_names import find_column, fitting, squeezed
from evalbook.protocol.roles import PAIR, SINGLE, USUAL_NAMES, Roles
from evalbook.protocol.values import meant_level

_NIXTLA_EXTRA = re.compile(r"^(unique_id|ds|cutoff|y|index)$|-(lo|hi)-[\d.]+$|-median$")


def resolve(names: Sequence[str], asked: Mapping[str, Any]) -> Roles:
    """The column for each role. Raises if the actual or the prediction is missing or unclear."""
    found: dict[str, Any] = {}
    for role in ("actual", "predicted", *SINGLE):
        if asked.get(role):
            found[role] = find_column(asked[role], names)
    found["id"] = list(dict.fromkeys(find_column(name, names) for name in asked.get("id") or () if name))
    levels = sorted((asked.get("quantiles") or {}).items(), key=lambda item: float(item[0]))
    found["quantiles"] = {repr(meant_level(float(level))): find_column(name, names) for level, name in levels}
    found |= {role: columns for role, columns in _unasked(names).items() if role not in asked}
    taken = {*found["id"], *found["quantiles"].values()}
    taken |= {found.get(role) for role in ("actual", "predicted", *SINGLE)}
    for role in ("actual", "predicted"):
        if role not in found:
            free = [name for name in names if name not in taken]
            stand_in = found["quantiles"].get("0.5") if role == "predicted" else None
            found[role] = only_fit(role, free, names, stand_in)
            taken.add(found[role])
    if found["actual"] == found["predicted"]:
        raise Invalid(
            "invalid_roles",
            f"Column {quoted(found['actual'])} is both `actual` and `predicted`. Name two columns.",
        )
    return Roles(**found)


def guess(names: Sequence[str], asked: Mapping[str, Any]) -> dict[str, Any]:
    """The roles that are clear, in a table whose others may not be."""
    found: dict[str, Any] = {}
    for role in PAIR:
        fits = fitting(role, names)
        if len(fits) == 1:
            found[role] = fits[0]
    found.update(_unasked(names))
    found.update(asked)
    return {role: columns for role, columns in found.items() if columns}


def _unasked(names: Sequence[str]) -> dict[str, Any]:
    """The roles that a column takes by its name alone."""
    found: dict[str, Any] = {}
    for role, usual in USUAL_NAMES.items():
        alike = [name for name in names if squeezed(name) == squeezed(usual)]
        if len(alike) == 1:
            found[role] = alike if role == "id" else alike[0]
    return found


def only_fit(role: str, free: Sequence[str], names: Sequence[str], stand_in: str | None) -> str:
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
