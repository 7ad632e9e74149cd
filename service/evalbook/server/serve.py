"""Runs the production server. This process only supervises, so it imports nothing heavy."""

import atexit
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evalbook.errors import Conflict, Forbidden, Problem
from evalbook.loading import uncollected
from evalbook.protocol import limits
from evalbook.settings import is_loopback

MOST_WORKERS = 8
_SPARE_THREADS = 96  # Beyond those that paused uploads may hold.
_DRAIN_SECONDS = 60
_ENVIRONMENT = {
    # Workers already use every core, and BLAS threads spin while they wait.
    "OPENBLAS_NUM_THREADS": "1",
    # Reuse large blocks instead of faulting in fresh pages; idle workers hand them back.
    "MALLOC_MMAP_THRESHOLD_": str(32 * limits.MIB),
    "MALLOC_TRIM_THRESHOLD_": str(256 * limits.MIB),
    "MALLOC_ARENA_MAX": "1",
}


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_WORKERS)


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

    address, port = _claim(host, port)
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    with tempfile.TemporaryDirectory(prefix="evalbook-metrics-") as counters:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        refusal = Path(counters, "refusal.txt")
        server = Granian(
            "evalbook",
            address,
            port,
            interface=Interfaces.WSGI,
            http=HTTPModes.http1,
            websockets=False,
            workers=workers,
            blocking_threads=limits.UPLOADS_OPEN.most + _SPARE_THREADS,
            backpressure=1024,
            respawn_failed_workers=True,
            workers_kill_timeout=_DRAIN_SECONDS,
            log_enabled=False,
        )
        shown = f"[{host}]" if ":" in host else host
        print(f"evalbook is starting at http://{shown}:{port}{prefix}", flush=True)
        loader = partial(
            _load_worker, database_url, prefix, webhook_hosts, not is_loopback(address), demo, refusal
        )
        try:
            server.serve(target_loader=loader, wrap_loader=False)
        finally:
            if refusal.exists():
                raise Conflict("cannot_start", refusal.read_text(encoding="utf-8"))


def _claim(host: str, port: int) -> tuple[str, int]:
    """Workers share their port, so a second server would otherwise split the traffic with the first."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        with socket.create_server(address, family=family) as probe:
            return str(address[0]), probe.getsockname()[1]
    except OSError as error:
        raise Conflict(
            "cannot_listen", f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host."
        ) from None


@uncollected()
def _load_worker(
    database_url: str, prefix: str, webhook_hosts: Sequence[str], wide: bool, demo: bool, refusal: Path
) -> Any:
    """Workers migrate under a lock. A step before them would add half a second to every start."""
    from evalbook.server.app import create_app
    from evalbook.server.telemetry import log_as_json
    from evalbook.services.admin import access
    from evalbook.services.admin.demo import add_demo
    from evalbook.services.runs import rescoring

    threading.Thread(target=_stop_with_parent, daemon=True).start()
    log_as_json()
    # A short request then waits at most this long for its turn beside a long computation.
    sys.setswitchinterval(0.001)
    try:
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
    except (Problem, OSError) as problem:
        with refusal.with_suffix(f".{os.getpid()}").open("w", encoding="utf-8") as file:
            file.write(str(problem))
        Path(file.name).replace(refusal)
        os.kill(os.getppid(), signal.SIGTERM)
        os._exit(1)
    app.extensions["telemetry"].logs_requests = True
    app.extensions["job_runner"].start()
    atexit.register(database.close)
    return app


def _stop_with_parent() -> None:
    """Or `kill -9` of the supervisor would leave workers holding the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
