"""Pinning names such as @champion to runs."""

from evalbook.domain.run import AliasMove, PinnedRun, Run
from evalbook.errors import Invalid, NotFound, quoted
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.runs import rescoring
from evalbook.store import aliases, runs


def set_alias(caller: Caller, alias: str, reference: str) -> PinnedRun:
    found = references.finished(caller, reference)
    with caller.database.write() as session:
        run = references.still_there(runs.locked(session, found.seq))
        if run.project != caller.project:
            raise Invalid(
                "wrong_project",
                f"An alias pins a run of its own project. Pass project={quoted(run.project)} for this run.",
            )
        aliases.pin(session, caller.project, alias, run.seq)
        aliases.record_move(session, caller.project, alias, run, caller.token_name)
    return PinnedRun(alias, caller.project, rescoring.current(caller, run))


def list_aliases(caller: Caller) -> list[PinnedRun]:
    with caller.database.read() as connection:
        pinned = aliases.in_project(connection, caller.project)
    return [PinnedRun(alias, caller.project, rescoring.current(caller, run)) for alias, run in pinned.items()]


def aliases_of(caller: Caller, run: Run) -> list[str]:
    with caller.database.read() as connection:
        pinned = aliases.in_project(connection, run.project)
    return [alias for alias, each in pinned.items() if each.id == run.id]


def delete_alias(caller: Caller, alias: str) -> None:
    with caller.database.write() as session:
        if not aliases.unpin(session, caller.project, alias):
            raise _not_found(caller, alias)
        aliases.record_move(session, caller.project, alias, None, caller.token_name)


def list_moves(caller: Caller, alias: str) -> list[AliasMove]:
    """Newest first. They outlive the alias and its runs."""
    with caller.database.read() as connection:
        moves = aliases.moves(connection, caller.project, alias)
        if not moves and aliases.run(connection, caller.project, alias) is None:
            raise _not_found(caller, alias)
    return moves


def _not_found(caller: Caller, alias: str) -> NotFound:
    return NotFound(
        "alias_not_found", f"Project {quoted(caller.project)} has no alias {quoted(alias)}. Check both names."
    )
