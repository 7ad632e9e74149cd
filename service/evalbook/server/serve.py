"""Runs the production server. This process only supervises, and never opens the database."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from evalbook import concurrency
from evalbook.errors import Conflict, Forbidden, Problem
from evalbook.loading import uncollected
from evalbook.protocol.limits import MIB
from evalbook.server import logs, peers
from evalbook.settings import checked_prefix, is_loopback
from evalbook.threads import CORES

MOST_WORKERS = 8
_CONNECTION_BUFFER_BYTES = 128 * 1024  # Anyone can fill one. A request's headers must fit.
_DRAIN_SECONDS = 60
# Has glibc reuse large blocks instead of faulting in fresh pages. Idle workers hand them back.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 256 * MIB, "MALLOC_MMAP_THRESHOLD_": 32 * MIB, "MALLOC_ARENA_MAX": 1}
_ANY_LOCAL_USER = (
    "This system cannot tell which user is calling. Unless a token exists, every user of this machine can"
    " read and delete runs, as can anyone behind a proxy on it that adds no header. To prevent that, run"
    " `evalbook token create NAME --role admin`."
)


def default_workers() -> int:
    return min(CORES, MOST_WORKERS)


def serve(
    host: str,
    port: int,
    database_url: str,
    workers: int,
    demo: bool,
    prefix: str,
    webhook_hosts: Sequence[str],
) -> None:
    from granian import Granian
    from granian.constants import HTTPModes, Interfaces
    from granian.http import HTTP1Settings
    from granian.log import LogLevels

    prefix = checked_prefix(prefix)
    address, port = _free_address(host, port)
    _allow_many_connections()
    for name, value in _ALLOCATOR.items():
        os.environ.setdefault(name, str(value))
    with tempfile.TemporaryDirectory(prefix="evalbook-metrics-") as counters:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        refusal = Path(counters, "refusal.txt")
        server = Granian(
            "evalbook",
            address,
            port,
            interface=Interfaces.RSGI,
            http=HTTPModes.http1,
            websockets=False,
            workers=workers,
            # Stalled callers must not be able to fill Granian's own count of requests.
            backpressure=1 << 24,
            http1_settings=HTTP1Settings(max_buffer_size=_CONNECTION_BUFFER_BYTES),
            respawn_failed_workers=True,
            workers_kill_timeout=_DRAIN_SECONDS,
            log_level=LogLevels.error,
            log_dictconfig={"loggers": {}},  # Its errors then reach the root logger.
        )
        logging.basicConfig(handlers=[_SupervisorLog(workers, refusal)], force=True)
        shown = f"[{host}]" if ":" in host else host
        print(f"evalbook is starting at http://{shown}:{port}{prefix}", flush=True)
        wide = not is_loopback(address)  # Such a server starts only if a token exists.
        names_callers = not wide and peers.can_be_named(address)
        if not wide and not names_callers:
            print(_ANY_LOCAL_USER, flush=True)
        start = partial(_start_app, database_url, prefix, webhook_hosts, wide, demo, names_callers)
        loader = partial(_load_worker, start, refusal)
        try:
            server.serve(target_loader=loader, wrap_loader=False)
        finally:
            if refusal.exists():
                raise Conflict("cannot_start", refusal.read_text(encoding="utf-8"))


def _free_address(host: str, port: int) -> tuple[str, int]:
    """The address to listen on. It is tried first, or a second server would share the port with the first."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        with socket.create_server(address, family=family) as probe:
            return str(address[0]), probe.getsockname()[1]
    except OSError as error:
        raise Conflict(
            "cannot_listen", f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host."
        ) from None


def _allow_many_connections() -> None:
    """Each is an open file, and the usual soft limit of 1,024 would let idle callers shut out the rest."""
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class _SupervisorLog(logging.Handler):
    """Logs Granian's errors. It gives no cause for a lost worker, so that is read from the process."""

    def __init__(self, workers: int, refusal: Path) -> None:
        super().__init__()
        self._refusal = refusal
        self._workers: set[BaseProcess] = set()
        threading.Thread(target=self._note_workers, args=[workers], daemon=True).start()

    def _note_workers(self, count: int) -> None:
        """`multiprocessing` lists a child only while it lives."""
        while True:
            alive = multiprocessing.active_children()
            self._workers.update(alive)
            if len(alive) >= count:
                wait([worker.sentinel for worker in alive])
            time.sleep(0.05)

    def emit(self, record: logging.LogRecord) -> None:
        if self._refusal.exists():
            return
        # A worker that was replaced on SIGHUP has ended well.
        lost = next((worker for worker in self._workers.copy() if worker.exitcode), None)
        if lost:
            self._workers.remove(lost)
            logs.write("error", "worker lost", {"pid": lost.pid, "detail": _cause_of_exit(lost.exitcode)})
        else:
            logs.write("error", record.getMessage(), {})


def _cause_of_exit(code: int | None) -> str:
    if code == -9:
        cause = "was killed (SIGKILL), as happens when memory runs out"
    elif code and code < 0:
        cause = f"ended on signal {-code} ({signal.strsignal(-code)})"
    else:
        cause = f"exited with status {code}"
    return f"A worker {cause}. Its requests in flight have failed, and another takes its place."


@uncollected()
def _load_worker(start: Callable[[], Any], refusal: Path) -> Any:
    """A worker that cannot start stops the server, since the next one would fail in the same way."""
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    logs.log_as_json()
    # A short request then waits at most this long for its turn beside a long computation.
    sys.setswitchinterval(0.001)
    gc.set_threshold(10_000)  # Reading many runs makes many objects and little garbage.
    try:
        with _without_error_lines():
            return start()
    except BaseException as error:
        own = refusal.with_suffix(f".{os.getpid()}")
        own.write_text(_in_one_line(error), encoding="utf-8")
        own.replace(refusal)
        os.kill(os.getppid(), signal.SIGTERM)
        os._exit(1)


def _start_app(
    database_url: str, prefix: str, webhook_hosts: Sequence[str], wide: bool, demo: bool, names_callers: bool
) -> Any:
    """A worker's application. Workers migrate under a lock, since a step before them would slow the start."""
    from evalbook.server.app import create_app
    from evalbook.server.rsgi import RsgiAdapter
    from evalbook.services.admin import access
    from evalbook.services.admin.demo import add_demo
    from evalbook.services.runs import rescoring

    app = create_app(database_url, prefix, webhook_hosts, tokenless=True)
    database = app.extensions["database"]
    if wide and not access.tokens_exist(database):
        raise Forbidden(
            "no_tokens",
            "Anyone on the network could read and delete every run, because no token exists. Run"
            " `evalbook token create NAME --role admin` on this database first, or serve on 127.0.0.1.",
        )
    if demo:
        add_demo(database)
    rescoring.request_everywhere(database)
    app.extensions["telemetry"].logs_requests = True
    app.extensions["job_runner"].start()
    concurrency.return_memory()
    return RsgiAdapter(app, database.close, names_callers)


@contextmanager
def _without_error_lines() -> Iterator[None]:
    """The supervisor says once why the start failed, rather than every worker."""

    def is_mild(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    logging.getLogger("evalbook").addFilter(is_mild)
    yield
    logging.getLogger("evalbook").removeFilter(is_mild)


def _in_one_line(error: BaseException) -> str:
    cause = error.__cause__ if isinstance(error, Problem) else error
    if cause is None:
        return str(error)
    # SQLAlchemy wraps the driver's error, and adds the statement and its values.
    cause = getattr(cause, "orig", None) or cause
    said = str(cause).strip().partition("\n")[0] or type(cause).__name__
    if isinstance(error, Problem):
        return f"{error} ({said})"
    return f"evalbook cannot start: {said}. Check the settings, and the database's URL and rights."


def _stop_with_parent() -> None:
    """Or `kill -9` of the supervisor would leave workers holding the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
