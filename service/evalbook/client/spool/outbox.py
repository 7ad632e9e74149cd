"""Decides for each upload whether it is sent now, spooled, or set aside as refused."""

import logging
import time
from contextlib import suppress
from typing import Any

from evalbook.client.retries import FailFast, Stalled, WaitAndRetry
from evalbook.client.spool.delivery import Deliverer
from evalbook.client.spool.files import Spool
from evalbook.client.spool.uploads import Sender, Upload
from evalbook.client.transport import Refused, Transport, Unreachable

logger = logging.getLogger("evalbook")

_BACKLOG_SECONDS = 1.0  # What a call spends on the backlog of other names.
_BACKOFF_SECONDS = 30  # How long an open run's batches go straight to the spool after a failure.


class Outbox:
    """Takes the uploads of one run or post. If `strict`, it raises where it would otherwise spool."""

    def __init__(self, transport: Transport, spool: Spool, strict: bool, timeout: float) -> None:
        self._policy = WaitAndRetry(transport, timeout) if strict else FailFast(transport, timeout)
        self.sender = Sender(self._policy)
        self.transport = transport
        self._spool = spool
        self._strict = strict
        self._backoff_until = 0.0
        self._warned = False
        self._refused = False

    def post(self, upload: Upload, *, force: bool = False) -> dict[str, Any]:
        """With `force`, the server is tried even if it failed a moment ago."""
        upload.token_id = self.transport.token_id
        if not (force or self._refused) and time.monotonic() < self._backoff_until:
            return self._spool_upload(upload, Unreachable("The server failed a moment ago."))
        try:
            self._deliver_other_names(upload.name)
            self._deliver_earlier(upload)
            reply = dict(self.sender.send(upload))
        except (Unreachable, Refused) as failure:
            if self._strict:
                raise
            self._backoff_until = time.monotonic() + _BACKOFF_SECONDS
            return self._spool_upload(upload, failure)
        if upload.method == "POST":
            Deliverer(self._spool, self._policy).note_arrival(
                upload.name, reply.get("project", upload.project)
            )
        return reply

    def _deliver_other_names(self, own: str) -> None:
        # With a short timeout, since a job has no reason to wait while another's run is scored.
        deliverer = Deliverer(self._spool, FailFast(self.transport, _BACKLOG_SECONDS, waits_for_finish=False))
        try:
            with suppress(OSError, Refused):
                deliverer.deliver_some(_BACKLOG_SECONDS, but=own)
        except Unreachable as failure:
            if not self._strict and (isinstance(failure, Stalled) or not self._policy.server_is_ready()):
                raise
        finally:
            _warn_of(deliverer)

    def _deliver_earlier(self, upload: Upload) -> None:
        """Nothing overtakes what waits under its name, so versions and batches keep their order."""
        deliverer = Deliverer(self._spool, self._policy)
        try:
            deliverer.deliver_name(upload.name)
        except OSError as error:
            raise Unreachable(f"Earlier runs of {upload.name!r} cannot leave the spool ({error}).") from error
        finally:
            _warn_of(deliverer)
        if upload.opening and (reason := self._spool.refusal(upload.key)):
            raise Refused(409, "batch_refused", reason)

    def _spool_upload(self, upload: Upload, failure: Unreachable | Refused) -> dict[str, Any]:
        path, status = self._spool.append(upload), "spooled"
        if isinstance(failure, Refused) and not _awaits_access(failure):
            path, status = self._spool.set_aside(path, failure.detail), "refused"
            if not self._refused:  # The rest of the run follows it, for the same reason.
                logger.warning("evalbook refused %r: %s It is set aside as %s.", upload.name, failure, path)
            self._refused = True
        elif not self._warned:
            logger.warning(
                "%s %s waits in %s for a later call or `evalbook sync`.",
                failure,
                f"The post of actuals for {upload.dataset!r}" if upload.dataset else f"Run {upload.name!r}",
                path.parent,
            )
        if self._spool.fallback in path.parents and not self._warned:
            logger.warning(
                "%s cannot be written, so that is a temporary folder. Set EVALBOOK_SPOOL to one that can.",
                self._spool.folder.parent,
            )
        self._warned = True
        return {"status": status, "reason": str(failure)}


def _awaits_access(refusal: Refused) -> bool:
    """Nothing is wrong with the run itself, so it should wait for a token."""
    return refusal.status == 401 or refusal.code == "loopback_only"


def _warn_of(deliverer: Deliverer) -> None:
    for refusal in deliverer.report.refused:
        logger.warning("evalbook refused %s", refusal)
    for reason in deliverer.report.held:
        logger.warning("evalbook could not deliver %s", reason)
