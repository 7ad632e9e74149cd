"""The id that an imported run or post gets."""

from collections.abc import Callable

from evalbook.domain.digests import digest
from evalbook.services.caller import Caller


def choose(
    caller: Caller, exported: str, project: str, project_of: Callable[[str], str | None]
) -> str | None:
    """The id that it has in the project already, or else a free one. `project_of` says who holds an id."""
    derived = digest([exported, project])
    holders = {id: project_of(id) for id in (exported, derived)}
    # Whether an id is taken says something about other projects, so a confined caller never finds out.
    allowed = [derived] if caller.confined else [exported, derived]
    own = [id for id in holders if holders[id] == project]
    return next(iter(own or [id for id in allowed if holders[id] is None]), None)
