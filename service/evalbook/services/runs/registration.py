"""Gives a new run its place, unless a retry or a repeated import has stored it already."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from evalbook import times
from evalbook.domain.layout import Layout
from evalbook.domain.run import Run
from evalbook.errors import Conflict, quoted
from evalbook.pair_queries.columns import Columns
from evalbook.protocol.masking import masked
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.runs import old_rows
from evalbook.store import names, pruned, request_keys, runs
from evalbook.store.database import Reader
from evalbook.store.request_keys import FirstUse

# Any other option enters a digest only if it was given, so adding one changes no stored digest.
_OPTIONS_IN_EVERY_DIGEST = ("line", "separator", "decimal", "encoding", "dates", "sheet", "quoting", "totals")


@dataclass(frozen=True)
class Origin:
    """A request's Idempotency-Key, and for an import what it keeps of the exported run."""

    key: str | None = None
    restore: Mapping[str, Any] | None = None

    @property
    def links(self) -> dict[str, Any]:
        return dict((self.restore or {}).get("links") or {})


def described(run: Run) -> dict[str, Any]:
    """A new run's part in the digest of its request. Digests are stored, so this form must not change."""
    labels = run.labels
    description: dict[str, Any] = {"unit": labels.unit, "note": labels.note, "columns": run.roles.named()}
    description |= {"tags": labels.tags, "params": labels.params}
    options = {
        name: value
        for name, value in (run.read_options or {}).items()
        if value is not None or name in _OPTIONS_IN_EVERY_DIGEST
    }
    optional = {"line": run.line, "options": options, "intake": run.batch_state}
    return description | {name: value for name, value in optional.items() if value}


def replayed(caller: Caller, origin: Origin, request_digest: Callable[[], str]) -> Run | None:
    """The run that an earlier copy of this request stored. Asking first spares scoring it again."""
    if not origin.key:
        return None
    with caller.database.read() as connection:
        first = request_keys.first_use(connection, caller.project, origin.key)
        return _first_result(connection, caller, origin.key, request_digest(), first) if first else None


def register(
    session: Session,
    caller: Caller,
    run: Run,
    origin: Origin,
    request_digest: Callable[[], str],
    layout: Layout | None,
    columns: Columns | None = None,
) -> Run | None:
    """Stores the run and returns None, or returns the run that is there in its place."""
    if origin.restore and (earlier := _restore(session, caller, run, origin.restore)):
        return earlier
    if origin.key:
        ours = request_digest()
        if first := request_keys.claim(session, run.project, origin.key, ours, run.id):
            return _first_result(session, caller, origin.key, ours, first)
    if origin.restore and origin.restore.get("line"):
        run.line = origin.restore["line"]
    if run.version:
        pruned_before = pruned.day(session, run.project, run.name, lock=True)
    else:
        run.version, pruned_before = names.next_version_and_day(session, run.project, run.name)
    if columns is not None:
        old_rows.refuse_new(run, columns, pruned_before)
    # After the digest, which is of the request as it was sent, so that any retry is recognised.
    run.labels.params = masked(run.labels.params)
    runs.add(session, run, layout)
    return None


def _first_result(reader: Reader, caller: Caller, key: str, ours: str, first: FirstUse) -> Run:
    if ours != first.digest:
        raise Conflict(
            "idempotency_conflict",
            f"Idempotency-Key {quoted(key)} was first used with other content. Use a new key for a new run.",
        )
    earlier = runs.by_id(reader, first.run_id)
    if earlier is None or not caller.sees(earlier.project):
        raise Conflict(
            "run_deleted",
            f"The run logged with Idempotency-Key {quoted(key)} is no longer here. Use a new key to log it"
            " again.",
        )
    return earlier


def _restore(session: Session, caller: Caller, run: Run, original: Mapping[str, Any]) -> Run | None:
    """Gives the run its exported id, version and times, as far as they are free."""

    def project_of(id: str) -> str | None:
        holder = runs.by_id(session, id)
        return holder.project if holder else None

    run.id = references.restored_id(caller, original["id"], run.project, project_of) or run.id
    if earlier := runs.by_id(session, run.id):
        return earlier
    run.created_at = times.microseconds(original["created_at"])
    names.reserve_version(session, run.project, run.name, original["version"])
    place = run.project, run.name, original["version"]
    if runs.by_version(session, *place) is None and not pruned.has_version(session, *place):
        run.version = original["version"]
    return None
