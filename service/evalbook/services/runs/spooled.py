"""Where a run that waited in a spool belongs, and how much of it has arrived."""

from evalbook.services import references
from evalbook.services.admin import access
from evalbook.services.caller import DEFAULT_PROJECT, Caller
from evalbook.store import batches


def project_of_token(caller: Caller, token_id: str | None) -> str | None:
    """A token that is not known can mean only one project if all tokens mean that one."""
    tokens = access.list_tokens(Caller(caller.database))
    candidates = [token for token in tokens if token.id == token_id] or tokens
    projects = {token.project or DEFAULT_PROJECT for token in candidates} or {DEFAULT_PROJECT}
    return caller.within(projects.pop()).project if len(projects) == 1 else None


def batch_numbers(caller: Caller, reference: str) -> list[int]:
    run = references.resolve(caller, reference)
    with caller.database.read() as connection:
        return sorted(batches.numbers(connection, run.seq))
