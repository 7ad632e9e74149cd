"""Carries what pruning has kept into an export, and out of one."""

import base64
import zlib
from datetime import date
from typing import Any

from evalbook.domain import cursors
from evalbook.domain.pruning import PrunedName, PrunedPage, Totals
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Invalid, quoted
from evalbook.services.caller import Caller
from evalbook.store import key_sets, names, pruned, runs
from evalbook.store.models import PrunedRun

_PAGE = 200


def page(caller: Caller, cursor: str | None = None) -> PrunedPage:
    """One name at a time. Its last page has the rows that its pruned runs had replaced."""
    _, after = cursors.decode(cursor, "pruned")
    if cursor and ([*map(type, after)] != [str, int] or not 0 <= after[1] < 2**63):
        raise cursors.unfit()
    first, version = after or ("", 0)
    with caller.database.read() as connection:
        days = [each for each in pruned.days(connection, caller.project).items() if each[0] >= first]
        if not days:
            return PrunedPage(caller.project, [], None)
        found = PrunedName(*days[0])
        rows = pruned.sealed(connection, caller.project, found.name, PrunedRun.version > version, limit=_PAGE)
        found.totals = [stored for stored, _ in rows]
        following = [found.name, found.totals[-1]["version"]] if len(found.totals) == _PAGE else None
        if not following:
            masks = pruned.replaced(connection, caller.project, found.name)
            found.replaced = {id: base64.b64encode(mask).decode() for id, mask in masks.items()}
            following = [days[1][0], 0] if days[1:] else None
    return PrunedPage(caller.project, [found], cursors.encode("pruned", 0, following) if following else None)


def restore(caller: Caller, name: str, before: date, totals: list[Any], replaced: dict[str, str]) -> None:
    """A repeat changes nothing."""
    project, restored = caller.project, [_checked(each) for each in totals]
    with caller.database.write() as session:
        held = {id: runs.by_id(session, id) for id in replaced}
        names.reserve_version(session, project, name, max((each.version for each in restored), default=0))
        pruned.set_day(session, project, name, before)
        for each in restored:
            earlier = pruned.totals(session, project, name, PrunedRun.version == each.version)
            is_other = any(other.created_at != each.created_at for other in earlier)
            if is_other or runs.by_version(session, project, name, each.version):
                raise Conflict(
                    "import_differs",
                    f"The export has the totals of {quoted(f'{name}@{each.version}')}, and that version is"
                    " taken here. Import into an empty project.",
                )
            pruned.add(session, project, name, each)
        for id, run in held.items():
            if run is None or (run.project, run.name) != (project, name):
                raise _invalid(f"{quoted(id)} is not a run of {quoted(name)}")
            key_sets.lose(session, run.seq, _mask(run, replaced[id]))


def _checked(stored: Any) -> Totals:
    totals = pruned.unsealed(stored)
    if totals is None or not 0 < totals.version < 2**53:
        raise _invalid("The totals of a pruned run are damaged")
    return totals


def _mask(run: Run, text: str) -> bytes:
    size = -(-(run.n + run.pending) // 8)
    try:
        mask = base64.b64decode(text)
        bits = zlib.decompressobj().decompress(mask, size + 1)
    except (ValueError, zlib.error):
        bits = b""
    if not bits or len(bits) != size:
        raise _invalid(f"The replaced rows of {quoted(run.reference)} do not fit it")
    return zlib.compress(bits, 1)


def _invalid(cause: str) -> Invalid:
    return Invalid("invalid_export", f"{cause}. Export the project again.")
