"""A real `evalbook serve` on loopback, and the command line beside it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import urllib3

EVALBOOK = [sys.executable, "-m", "evalbook"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s")
        time.sleep(0.01)
    return result


def answers(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.PoolManager().request("GET", url, retries=False, timeout=10).status == 200
    return False


class Service:
    """A process and its children, in a group of their own so that they can be measured and ended."""

    def __init__(self, command, port, environment=None, health="/health", host="127.0.0.1", **options):
        self.health = health
        self.command, self.port, self.url = command, port, f"http://{host}:{port}"
        self._options = {"env": {**os.environ, **(environment or {})}, **options}
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.start()

    def start(self):
        started = time.perf_counter()
        self.process = subprocess.Popen(
            self.command, stdout=self._log, stderr=self._log, start_new_session=True, **self._options
        )
        wait_until(lambda: self.process.poll() is not None or answers(self.url + self.health), 120)
        if self.process.poll() is not None:
            raise RuntimeError(self.log())
        self.start_seconds = time.perf_counter() - started

    def log(self):
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def pids(self):
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.getsid(int(entry.name)) == self.process.pid and (entry / "cmdline").read_bytes():
                    found.append(int(entry.name))
        return found

    def memory(self, kind="Pss"):
        """MiB over all its processes. Pss counts a shared page once; Rss once for each process."""
        total = 0
        for pid in self.pids():
            with suppress(OSError):
                lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
                total += sum(int(line.split()[1]) for line in lines if line.startswith(kind + ":"))
        return total / 1024

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        wait_until(lambda: not self.pids())

    def stop(self):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(15)
        self.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._log.close()


class Server(Service):
    def __init__(self, database, *arguments, workers=2, port=None, program=EVALBOOK, **options):
        self.database, port = str(database), port or free_port()
        command = [
            *program,
            "serve",
            "--database",
            self.database,
            "--port",
            str(port),
            "--workers",
            str(workers),
        ]
        super().__init__([*command, *arguments], port, health="/ready", **options)


def evalbook(*arguments, **options):
    return subprocess.run(
        [*EVALBOOK, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
