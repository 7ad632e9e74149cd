"""A run whose partitions are sent by the tasks of a cluster, any of which may run twice or die half way."""

from __future__ import annotations

import logging
import math
import secrets
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from evalbook.client.results import Run
from evalbook.client.retries import WaitAndRetry, await_finish, backoff
from evalbook.client.spool.delivery import Deliverer
from evalbook.client.spool.files import Spool
from evalbook.client.spool.uploads import expect
from evalbook.client.transport import EvalbookError, Request, Transport, Unreachable
from evalbook.errors import unknown
from evalbook.protocol.frame import CONTENT_TYPE as FRAME_TYPE

if TYPE_CHECKING:
    from typing import Self  # Python 3.10 lacks it.

    from evalbook.client.inputs.frames import Frame

logger = logging.getLogger("evalbook")
Value = TypeVar("Value")

# The finish names each partition's batches, and this many fit in its body.
PARTITIONS = 40_000
# A batch's number is its partition, its attempt and its place, so rows are kept in partition order.
_ATTEMPTS = 1_000_000
_BATCHES_AN_ATTEMPT = 100_000
_DISCARD_SECONDS = 10  # The job has failed, and someone is waiting to hear why.


@dataclass(frozen=True)
class ColumnRoles:
    """The name of the column for each role. Without `features`, all other columns are features."""

    named: dict[str, Any]
    features: list[str] | None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> ColumnRoles:
        named = {role: value for role, value in given.items() if value is not None}
        for role, value in named.items():
            _names(role, value)
        if "predicted" not in named and "quantiles" not in named:
            raise TypeError("Give `predicted`, or a 0.5 quantile to stand in for it.")
        if "id" in named and not isinstance(named["id"], str):
            named["id"] = list(named["id"]) or ""
        features = named.pop("features", None)
        return cls(named, None if features is None else _names("features", features))

    @property
    def asked(self) -> list[str]:
        """The columns that the caller has named."""
        with_roles = [name for role, value in self.named.items() for name in _names(role, value)]
        return [name for name in (*with_roles, *(self.features or ())) if name]

    def chosen(self, names: Sequence[str]) -> list[str]:
        """Which of a table's columns are logged, in the table's order."""
        asked = self.asked
        for name in asked:
            if name not in names:
                raise ValueError(unknown("column", name, names).detail)
        found = [name for name in names if self.features is None or name in asked]
        if twice := [name for name in found if found.count(name) > 1]:
            raise ValueError(f"Two columns are called {twice[0]!r}. Rename or drop one of them.")
        return found

    def batches(self, table: Any, labels: Mapping[str, Any]) -> Iterator[Frame]:
        """The table's rows, checked as `log` checks them."""
        from evalbook.client.inputs import arrays  # Late, so that commands start without NumPy.

        columns = arrays.named_columns(table, "tables")
        if not any(map(len, columns.values())):
            return
        extras = self.named | {"features": {name: columns[name] for name in self.chosen(list(columns))}}
        yield from arrays.to_frame(extras.get("actual"), extras.get("predicted"), extras, labels).batches()


def _names(role: str, value: Any) -> list[str]:
    names, wanted = [value], "the name of a column"
    if role == "quantiles":
        wanted = "a dict from levels to the names of columns"
        names = list(value.values()) if isinstance(value, Mapping) else [None]
    elif role in ("id", "features"):
        wanted = "the name of a column, or a list of names"
        names = list(value) if isinstance(value, list | tuple) else names
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"`{role}` must be {wanted}.")
    return names


class Receipt(NamedTuple):
    """The batches that one attempt at a partition has sent."""

    partition: int
    first: int = 0
    batches: int = 0


class PartitionedRun:
    """Tasks call `send`, and the driver calls `finish`. A `with` block that ends otherwise deletes the run.

    It can be pickled, and then carries the token.
    """

    def __init__(
        self, transport: Transport, spool: Spool, timeout: float, labels: dict[str, Any], roles: ColumnRoles
    ) -> None:
        self._policy = WaitAndRetry(transport, timeout)
        self._spool = spool
        self._labels = labels
        self._roles = roles
        self._finished = False
        opening = Request.json("POST", "/runs", labels | {"status": "open"})
        opening.headers["Idempotency-Key"] = uuid.uuid4().hex
        # Nothing overtakes what waits under its name, so versions keep their order.
        self._retry(lambda: Deliverer(spool, self._policy).deliver_name(labels["name"]))
        self.id: str = self._call(opening, "id")["id"]

    def send(self, partition: int, tables: Any) -> Receipt:
        """`tables` is a data frame, an Arrow table or a dict of arrays, or an iterable of them."""
        if partition < 0:
            raise ValueError("Number the partitions from 0.")
        # Two attempts that draw one number send the same batches, or else the second fails with a conflict.
        first = (int(partition) * _ATTEMPTS + secrets.randbelow(_ATTEMPTS)) * _BATCHES_AN_ATTEMPT
        sent = 0
        for table in [tables] if isinstance(tables, Mapping) or hasattr(tables, "columns") else tables:
            for batch in self._roles.batches(table, self._labels):
                if partition >= PARTITIONS:
                    raise ValueError(f"A run takes at most {PARTITIONS:,} partitions. Coalesce them first.")
                path, headers = f"/runs/{self.id}/batches/{first + sent}", {"Content-Type": FRAME_TYPE}
                self._call(Request("PUT", path, {"tentative": True}, batch.pack({}), headers), "n")
                sent += 1
        return Receipt(int(partition), first, sent)

    def finish(self, receipts: Iterable[Receipt]) -> Run:
        """Takes one receipt for each partition. The batches of all other attempts are deleted."""
        ordered = sorted(Receipt(*receipt) for receipt in receipts)
        for expected, receipt in enumerate(ordered):
            if receipt.partition != expected:
                found = "no receipt" if receipt.partition > expected else "two receipts"
                raise ValueError(
                    f"Partition {min(expected, receipt.partition)} has {found}. Number the partitions from"
                    " 0, and give one receipt for each."
                )
        keep = [[each.first, each.batches] for each in ordered if each.batches]
        request = Request.json("POST", f"/runs/{self.id}/finish", {"keep": keep})
        run = Run(self._retry(lambda: expect("n", await_finish(self._policy, request))))
        self._finished = True
        Deliverer(self._spool, self._policy).note_arrival(run["name"], run["project"])
        if "id" not in self._roles.named and not run["columns"].get("id"):
            logger.warning(
                "Run %r has no ids, so it compares only with runs whose rows come in the same order, which a"
                " shuffle or a retry can change. Give `id`, or id='' if the rows are sorted.",
                run["name"],
            )
        return run.served_by(self._policy.transport)

    def discard(self) -> None:
        """Deletes the run. If the server cannot do that, a warning says what is left there."""
        try:
            self._retry(lambda: self._policy.call(Request("DELETE", f"/runs/{self.id}")), _DISCARD_SECONDS)
        except EvalbookError as failure:
            if getattr(failure, "status", None) != 404:
                logger.warning("%s Delete what was sent with `evalbook delete %s`.", failure, self.id)

    def _call(self, request: Request, field: str) -> dict[str, Any]:
        return self._retry(lambda: expect(field, self._policy.call(request)))

    def _retry(self, call: Callable[[], Value], at_most: float = math.inf) -> Value:
        """Tries for `timeout` seconds from the first failure, since a cluster's disks cannot hold a spool."""
        seconds = min(self._policy.timeout, at_most)
        deadline, waits = None, backoff()
        while True:
            try:
                return call()
            except Unreachable as failure:
                if deadline is None:
                    deadline = time.monotonic() + seconds
                    logger.warning("%s Trying again for %g s.", failure, seconds)
                pause = failure.retry_after or next(waits)
                if time.monotonic() + pause > deadline:
                    raise
                time.sleep(pause)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._finished:
            return
        self.discard()
        if kind is None:
            raise RuntimeError(
                "The run was not finished, so it is deleted. Call finish(receipts) in the block."
            )
