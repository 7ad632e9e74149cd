"""Finds where a model's params changed."""

from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from typing import Any

from evalbook.domain.history import Change
from evalbook.domain.run import Run
from evalbook.protocol.labels import flattened

_FEW = 2  # So few changes are shown, however few runs there are.


def of_params(starts: Sequence[tuple[date, Run]]) -> list[Change]:
    """Takes each run with its first period. A param that changes with most runs, like a date, is left out."""
    ordered = sorted(starts, key=lambda each: (each[0], each[1].labels.evaluated_at, each[1].version))
    found: dict[str, list[Change]] = {}
    for (_, earlier), (period, later) in pairwise(ordered):
        if earlier.labels.params != later.labels.params:
            old, new = _params(earlier), _params(later)
            for name in old | new:
                if old.get(name) != new.get(name):
                    found.setdefault(name, []).append(Change(period, name, old.get(name), new.get(name)))
    most = max(_FEW, (len(ordered) - 1) / 2)
    kept = [change for own in found.values() if len(own) <= most for change in own]
    return sorted(kept, key=lambda change: (change.period, change.field))


def _params(run: Run) -> dict[str, Any]:
    return dict(flattened("params.", run.labels.params))
