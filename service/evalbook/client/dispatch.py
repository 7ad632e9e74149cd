"""Sends the parcels of one run, or spools them."""

import logging
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalbook.client.spool import Courier, Parcel, awaits_access
from evalbook.client.transport import Refused, Unreachable

logger = logging.getLogger("evalbook")

_JOB_PATIENCE = 1.6  # Seconds without progress, leaving time to write the spool within two.
_BACKLOG_SECONDS = 1.0
_REST_SECONDS = 30  # How long an open run's batches go straight to the spool after a failure.


class Dispatcher:
    """Decides for each parcel of one run whether it is sent now, spooled or set aside."""

    def __init__(self, courier: Courier, strict: bool, timeout: float) -> None:
        self.courier = courier
        self._strict = strict
        self._patience = timeout if strict else _JOB_PATIENCE
        self._rest_until = 0.0
        self._warned = False

    def dispatch(self, parcel: Parcel, *, last: bool = True) -> dict[str, Any]:
        try:
            if not last and time.monotonic() < self._rest_until:
                raise Unreachable("The server failed a moment ago.")
            self._clear_backlog(parcel)
            return dict(self.courier.send(parcel, self._patience))
        except (Unreachable, Refused) as failure:
            if self._strict:
                raise
            if time.monotonic() >= self._rest_until:
                self._rest_until = time.monotonic() + _REST_SECONDS
            path, status = self._keep(parcel), "spooled"
            if isinstance(failure, Refused) and not awaits_access(failure):
                path, status = self.courier.set_aside(path, failure.detail), "refused"
                logger.warning("evalbook refused %r: %s It is set aside as %s.", parcel.name, failure, path)
            elif not self._warned:
                logger.warning(
                    "%s Run %r waits in %s for a later call or `evalbook sync`.",
                    failure,
                    parcel.name,
                    path.parent,
                )
            self._warned = True
            return {"status": status, "reason": str(failure)}

    def _keep(self, parcel: Parcel) -> Path:
        try:
            return self.courier.keep(parcel)
        except OSError as error:
            if self.courier.waiting(parcel.key):
                raise  # A run split between two folders could be finished without some of its batches.
            # Containers often have a read-only home, which must not cost the job.
            folder = Path(tempfile.mkdtemp(prefix="evalbook-spool-"))
            logger.warning(
                "The spool cannot be written (%s). Set EVALBOOK_SPOOL to a folder that can. To deliver this"
                " run, use `EVALBOOK_SPOOL=%s evalbook sync`.",
                error,
                folder,
            )
            self.courier = Courier(self.courier.transport, folder)
            return self.courier.keep(parcel)

    def _clear_backlog(self, parcel: Parcel) -> None:
        """Older runs go first, so that versions follow the order of logging."""
        with suppress(OSError):
            report = self.courier.deliver(self._patience, _BACKLOG_SECONDS)
            for refusal in report.refused:
                logger.warning("evalbook refused %s", refusal)
            if report.trouble and not self._strict:
                raise Unreachable(report.trouble)
        if parcel.opening and parcel.method == "POST":
            if self.courier.waiting(parcel.key):
                raise Unreachable("Some of the run's batches are still in the spool.")
            if reason := self.courier.refusal(parcel.key):
                raise Refused(409, "batch_refused", reason)
