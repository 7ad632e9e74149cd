"""Receives request bodies on the event loop, and gives up on those that stall."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from wsgiref.types import WSGIEnvironment

from granian.rsgi import RSGIReadError

from evalbook.api import parsing
from evalbook.errors import Problem
from evalbook.protocol import limits

# A body this small costs no more than its connection's buffer, so it is not counted and needs no token.
# It is also what a larger one must grow by to be given more time.
SMALL_BYTES = 64 * 1024


@dataclass(eq=False)
class _Body:
    """One that is arriving, or is being handled."""

    deadline: asyncio.Timeout
    data: io.BytesIO = field(default_factory=io.BytesIO)
    held: int = 0
    displaced: bool = False


class Bodies:
    """The bodies of one worker. Only its event loop calls this, so it needs no lock."""

    def __init__(self) -> None:
        self._arriving: set[_Body] = set()
        self._held = 0

    @asynccontextmanager
    async def received(self, reader: Any, length: int, environ: WSGIEnvironment) -> AsyncIterator[None]:
        """Puts the body in `environ`, or the Problem that kept it from arriving."""
        body = _Body(asyncio.timeout(limits.STALL_SECONDS.most))
        try:
            with suppress(TimeoutError, RSGIReadError):
                async with body.deadline:
                    await self._fill(body, reader, length)
            environ[parsing.BODY] = _outcome(body, length)
            body.data.close()
            yield
        finally:
            self._held -= body.held

    async def _fill(self, body: _Body, reader: Any, length: int) -> None:
        try:
            async for piece in reader:
                if length > SMALL_BYTES and not body.displaced:
                    self._hold(body, len(piece))
                if body.displaced:
                    return
                before = body.data.tell()
                body.data.write(piece)
                if body.data.tell() // SMALL_BYTES > before // SMALL_BYTES and not body.deadline.expired():
                    body.deadline.reschedule(asyncio.get_running_loop().time() + limits.STALL_SECONDS.most)
                if body.data.tell() >= length:
                    return  # Asking for the end would take another turn of the loop.
        finally:
            self._arriving.discard(body)

    def _hold(self, body: _Body, size: int) -> None:
        """Where room is short, the bodies that have been still for longest lose theirs."""
        self._arriving.add(body)
        self._held += size
        body.held += size
        while self._held > limits.UPLOAD_BYTES_OPEN.most and not body.displaced:
            others = self._arriving - {body}
            self._displace(min(others, key=lambda each: each.deadline.when() or 0, default=body))

    def _displace(self, body: _Body) -> None:
        self._arriving.discard(body)
        self._held -= body.held
        body.held, body.displaced = 0, True
        body.data.close()
        if not body.deadline.expired():
            body.deadline.reschedule(0)


def _outcome(body: _Body, length: int) -> bytes | Problem:
    if body.displaced:
        return parsing.too_many_uploads(limits.UPLOAD_BYTES_OPEN)
    if body.data.tell() < length:
        return parsing.incomplete(body.data.tell(), length, stalled=body.deadline.expired())
    return body.data.getvalue()
