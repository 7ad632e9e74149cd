"""Runs the WSGI application under Granian so that no thread ever waits for a caller.

Granian's own WSGI mode reads bodies and writes replies in the request's thread, and has no timeout for
either. Here an event loop does both, and a thread is taken only to work out the reply.
"""

import asyncio
import io
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from granian.rsgi import RSGIProtocolClosed, RSGIReadError, Scope

from evalbook.api import parsing
from evalbook.errors import Problem
from evalbook.protocol import limits
from evalbook.server import peers

Reply = tuple[int, list[tuple[str, str]], Iterable[bytes]]

_SPARE_THREADS = 96  # For reads, beyond those that uploads may hold.
# A body this small costs no more than its connection's buffer, so it is not counted and needs no token.
# It is also what a larger one must grow by to be given more time.
SMALL_BYTES = 64 * 1024


class RsgiAdapter:
    """An RSGI application around a WSGI one."""

    def __init__(self, app: WSGIApplication, close: Callable[[], None], names_callers: bool) -> None:
        self._app, self._close, self._names_callers = app, close, names_callers
        self._threads = ThreadPoolExecutor(limits.UPLOADS_OPEN.most + _SPARE_THREADS, "evalbook-request")
        self._bodies = BodyReceiver()

    async def __rsgi__(self, scope: Scope, protocol: Any) -> None:
        environ = _environ(scope)
        if self._names_callers:
            environ[peers.CONNECTION] = _address(scope.client), _address(scope.server)
        status, headers, content = await self._answer(environ, protocol)
        if isinstance(content, list):
            protocol.write_bytes(status, headers, b"".join(content))
        else:
            await self._stream(content, protocol.writer(status, headers))

    def __rsgi_del__(self) -> None:
        """Granian calls it when the worker stops. A forked process runs no `atexit` functions."""
        self._threads.shutdown()
        self._close()

    async def _answer(self, environ: WSGIEnvironment, protocol: Any) -> Reply:
        length = int(environ.get("CONTENT_LENGTH", 0))
        if not length:
            return await self._call(environ | {parsing.BODY: b""})
        if length > SMALL_BYTES:
            # The headers go first, so that only a caller who may send this body gets room for it.
            reply = await self._call(environ | {parsing.BODY: None})
            if reply[0] != HTTPStatus.CONTINUE:
                return reply
        async with self._bodies.received(protocol.reader(), length, environ):
            return await self._call(environ)

    def _call(self, environ: WSGIEnvironment) -> asyncio.Future[Reply]:
        return asyncio.get_running_loop().run_in_executor(self._threads, self._reply, environ)

    def _reply(self, environ: WSGIEnvironment) -> Reply:
        started: list[Any] = []

        def start(status: str, headers: list[tuple[str, str]], *_: Any) -> Any:
            started[:] = int(status[:3]), headers

        content = self._app(environ, start)
        return started[0], started[1], content

    async def _stream(self, content: Iterable[bytes], writer: Any) -> None:
        loop, blocks = asyncio.get_running_loop(), iter(content)
        try:
            while (block := await loop.run_in_executor(self._threads, next, blocks, None)) is not None:
                async with asyncio.timeout(limits.READER_SECONDS.most):
                    await writer.write_bytes(block)
        except (OSError, RSGIProtocolClosed):  # A timeout is an OSError.
            writer.abort()
        finally:
            await loop.run_in_executor(self._threads, getattr(content, "close", tuple))


def _address(text: str) -> peers.Address:
    host, _, port = text.rpartition(":")
    return host.strip("[]"), int(port)


def _environ(scope: Scope) -> WSGIEnvironment:
    host, _, port = scope.server.rpartition(":")
    environ: WSGIEnvironment = {
        "REQUEST_METHOD": scope.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": scope.path.encode().decode("latin-1"),
        "QUERY_STRING": scope.query_string.encode().decode("latin-1"),
        "SERVER_NAME": host,
        "SERVER_PORT": port,
        "SERVER_PROTOCOL": f"HTTP/{scope.http_version}",
        "REMOTE_ADDR": _address(scope.client)[0],
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scope.scheme,
        "wsgi.input": io.BytesIO(),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
    }
    for name, value in scope.headers.items():
        key = name.upper().replace("-", "_")
        if name in ("content-length", "content-type"):
            environ[key] = value
        elif (key := f"HTTP_{key}") in environ:
            environ[key] += ("; " if name == "cookie" else ",") + value
        else:
            environ[key] = value
    return environ


@dataclass(eq=False)
class _Body:
    """A request body that is arriving, or is being handled."""

    deadline: asyncio.Timeout
    data: io.BytesIO = field(default_factory=io.BytesIO)
    held: int = 0
    displaced: bool = False


class BodyReceiver:
    """Receives a worker's request bodies, and gives up on those that stall. Only the event loop calls it."""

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
