"""Does anything get lost under load, crashes and restarts?

python -m benchmarks.soak [SECONDS ROUNDS]
"""

import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import orjson
import urllib3

from evalbook import Client
from evalbook.services.admin import checkup
from evalbook.store.schema import open_database
from tests.support.postgres import Cluster
from tests.support.server import Server

ACTUAL = [float(value) for value in range(500)]


class Load:
    """Writers of runs that share chunks, a third of which they delete again, and readers of them."""

    def __init__(self, urls, writers, readers):
        self.urls, self.statuses, self.kept, self.deleted, self.versions = urls, Counter(), {}, set(), []
        self._pool = urllib3.PoolManager(maxsize=writers + readers, retries=False, timeout=60)
        self._jobs = [self._write] * writers + [self._read] * readers
        self._lock = threading.Lock()

    @contextmanager
    def running(self):
        stop = threading.Event()

        def repeat(job):
            while not stop.is_set():
                job()

        threads = [threading.Thread(target=repeat, args=(job,)) for job in self._jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def _call(self, method, path, body=None):
        try:
            options = {"body": body and orjson.dumps(body), "headers": {"Content-Type": "application/json"}}
            response = self._pool.request(method, f"{random.choice(self.urls)}/api/v1{path}", **options)
        except urllib3.exceptions.HTTPError:
            response = None
        with self._lock:
            self.statuses[response.status if response else "no answer"] += 1
        if not response or response.status == 503:
            time.sleep(0.05)
        return response if response and response.status < 300 else None

    def _write(self):
        doomed = random.random() < 1 / 3
        # Some predictions are shared with kept runs, and some only among deleted ones.
        error = random.randrange(30) + 20 * doomed
        body = {
            "name": f"model-{random.randrange(4)}",
            "actual": ACTUAL,
            "predicted": [each + error for each in ACTUAL],
        }
        if response := self._call("POST", "/runs", body):
            run = response.json()
            self.versions.append((run["name"], run["version"]))
            if not doomed:
                self.kept[run["id"]] = error
            elif self._call("DELETE", f"/runs/{run['id']}"):
                self.deleted.add(run["id"])

    def _read(self):
        paths = [
            "/runs?sort=mae&limit=10",
            "/runs/model-0/metrics",
            "/compare?a=model-1&b=model-2",
            "/leaderboard",
        ]
        self._call("GET", random.choice(paths))

    def report(self, database_url):
        stored = {run.id: run.metrics["mae"] for run in Client(self.urls[0]).runs()}
        with closing(open_database(database_url)) as database:
            problems = checkup.check(database).problems
        return {
            "acknowledged": len(self.versions),
            "deleted": len(self.deleted),
            "lost": sum(stored.get(id) != error for id, error in self.kept.items()),
            "undeleted": len(self.deleted & stored.keys()),
            "versions given twice": len(self.versions) - len(set(self.versions)),
            "statuses": dict(self.statuses),
            "problems": problems,
        }


def steady(database_url, seconds, replicas=1, meanwhile=lambda: None):
    servers = [Server(database_url) for _ in range(replicas)]
    try:
        load = Load([server.url for server in servers], writers=32, readers=8)
        with load.running():
            time.sleep(seconds / 2)
            meanwhile()
            time.sleep(seconds / 2)
        return load.report(database_url)
    finally:
        for server in servers:
            server.stop()


def crashes(database_url, rounds):
    with Server(database_url) as server:
        load = Load([server.url], writers=8, readers=2)
        for _ in range(rounds):
            with load.running():
                time.sleep(random.uniform(0.3, 0.8))
                server.kill()
            server.start()
        return load.report(database_url)


if __name__ == "__main__":
    duration, kills = map(int, sys.argv[1:] or (60, 50))
    with tempfile.TemporaryDirectory() as folder, closing(Cluster()) as cluster:
        print("SQLite, steady:", steady(str(Path(folder, "steady.db")), duration))
        print("PostgreSQL, two replicas:", steady(cluster.new_database(), duration, replicas=2))
        print("SQLite, kill -9:", crashes(str(Path(folder, "crashes.db")), kills))
        print("PostgreSQL, kill -9:", crashes(cluster.new_database(), kills))
        restarted = steady(
            cluster.new_database(), 10, 2, meanwhile=lambda: (cluster.stop(), time.sleep(1), cluster.start())
        )
        print("PostgreSQL, crashed and restarted:", restarted)
