"""The two retry policies: how long to wait for an answer, and when to ask again."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Any

from evalbook.client.transport import EvalbookError, Refused, Request, Transport, Unreachable
from evalbook.protocol import progress

# Together these leave a job time to write the spool within two seconds.
_SILENT_SECONDS = 0.3  # After this long without progress, the server is asked whether it is alive.
_READY_SECONDS = 1.3  # It has this long to say so.

_RECHECK_SECONDS = 0.05  # What a call gives a server that has just stalled, to show that it is back.
_STALL_SECONDS = 15  # After this long it gets the full wait again, since a proxy may hide /ready.

_TRIES = 3
_LOST_FINISHES = 5  # In all, since a finish that kills its worker would be started again for ever.
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_READY = Request("GET", "/ready", root="")

# By URL, when a server that sent Retry-After wants to hear from this process again.
_retry_after: dict[str, float] = {}
# By URL, until when a server counts as stalled unless it says that it is ready.
_stalled_until: dict[str, float] = {}


class Stalled(Unreachable):
    """The server as a whole is silent or wants a pause, so no other request would fare better."""


@dataclass(frozen=True)
class WaitAndRetry:
    """The policy for questions and strict jobs: waits up to `timeout`, also when Retry-After says to."""

    transport: Transport
    timeout: float
    waits_for_finish = True

    def call(self, request: Request) -> Any:
        deadline = time.monotonic() + self.timeout
        for _ in range(_TRIES - 1):
            try:
                return self.transport.call(request, self.timeout)
            except Unreachable as failure:
                if failure.retry_after is None or time.monotonic() + failure.retry_after > deadline:
                    raise
                time.sleep(failure.retry_after)
        return self.transport.call(request, self.timeout)

    def server_is_ready(self) -> bool:
        return _is_ready(self.transport, self.timeout)


@dataclass(frozen=True)
class FailFast:
    """The policy for jobs that can spool: waits up to `timeout` for a busy server, but not a stalled one."""

    transport: Transport
    timeout: float
    waits_for_finish: bool = True  # Another job's finish is not worth waiting for.

    def call(self, request: Request) -> Any:
        url = self.transport.url
        if (left := _retry_after.get(url, 0) - time.monotonic()) > 0:
            raise Stalled(f"{url} asked to be left alone for another {left:.1f} s.")
        if self._has_just_stalled() and not self.server_is_ready():
            raise Stalled(f"{url} has stopped answering.")
        try:
            return self._watch(request)
        except Unreachable as failure:
            if failure.retry_after:
                _retry_after[url] = time.monotonic() + failure.retry_after
            raise

    def server_is_ready(self) -> bool:
        if time.monotonic() < _retry_after.get(self.transport.url, 0):
            return False
        stalled, ready = self._has_just_stalled(), self._ask_if_ready()
        # A failure has already used some of the job's time.
        wait([ready], _RECHECK_SECONDS if stalled else _READY_SECONDS / 2)
        if not (stalled or ready.done()):
            self._note_stall()
        return ready.done() and ready.result()

    def _has_just_stalled(self) -> bool:
        return time.monotonic() < _stalled_until.get(self.transport.url, 0)

    def _note_stall(self) -> None:
        _stalled_until[self.transport.url] = time.monotonic() + _STALL_SECONDS

    def _ask_if_ready(self) -> "Future[bool]":
        def ask() -> bool:
            # An answer that comes too late for this call still serves the next.
            if ready := _is_ready(self.transport, _READY_SECONDS):
                _stalled_until.pop(self.transport.url, None)
            return ready

        return _in_a_thread(ask)

    def _watch(self, request: Request) -> Any:
        progressed, abandoned = threading.Event(), threading.Event()

        def before_piece() -> None:
            if abandoned.is_set():  # The job has its arrays back, and may be changing them.
                raise Stalled("The request was abandoned.")
            progressed.set()

        watched = replace(request, before_piece=before_piece)
        answer = _in_a_thread(lambda: self.transport.call(watched, self.timeout))
        try:
            while not wait([answer], _SILENT_SECONDS).done:
                progressed.clear()
                ready, deadline = self._ask_if_ready(), time.monotonic() + _READY_SECONDS
                wait([answer, ready], _READY_SECONDS, FIRST_COMPLETED)
                if ready.done() and ready.result():
                    continue
                wait([answer], max(0, deadline - time.monotonic()))  # A proxy may hide /ready.
                if not (answer.done() or progressed.is_set()):
                    self._note_stall()
                    raise Stalled(f"{self.transport.url} has stopped answering.")
            return answer.result()
        finally:
            abandoned.set()


RetryPolicy = WaitAndRetry | FailFast


def backoff() -> Iterator[float]:
    """The seconds between tries, with exponential backoff."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


@progress.shown("Waiting for the server to finish the run")
def await_finish(policy: RetryPolicy, request: Request) -> Any:
    """The finished run. That may outlast any timeout, so it asks again while the server is at work."""
    request.headers.setdefault("Idempotency-Key", uuid.uuid4().hex)
    lost, just_lost, pause = 0, False, backoff()
    while True:
        try:
            return policy.call(request)
        except Refused as refusal:
            if refusal.code != "run_finishing":
                raise
            if not policy.waits_for_finish:
                raise Unreachable(refusal.detail) from None
            just_lost = False
        except Unreachable as failure:
            lost += 1
            told_to_go = isinstance(failure, Stalled) or failure.retry_after is not None
            if told_to_go or just_lost or lost == _LOST_FINISHES or not policy.waits_for_finish:
                raise
            just_lost = True
        time.sleep(next(pause))


def _is_ready(transport: Transport, timeout: float) -> bool:
    try:
        return bool(transport.call(_READY, timeout) == {"status": "ready"})
    except EvalbookError:
        return False


def _in_a_thread(work: Callable[[], Any]) -> "Future[Any]":
    """Runs `work` in a daemon thread.

    A socket's timeout does not cover looking up a name, and an executor's threads would delay the exit.
    """
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:  # Python starts no threads in an exit hook.
        run()
    return future
