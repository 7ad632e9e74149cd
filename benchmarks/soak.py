"""Does anything get lost under load, crashes and restarts?

python -m benchmarks.soak [SECONDS ROUNDS]    (needs PostgreSQL, PgBouncer, nginx and MinIO)
"""

import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import orjson
import urllib3

from evalbook import Client
from tests.support.minio import Minio
from tests.support.nginx import Nginx
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import Cluster
from tests.support.server import Server, evalbook, free_port, wait_until

ACTUAL = [float(value) for value in range(500)]
NGINX_SITE = Path(__file__).parents[1] / "deploy/nginx.conf"


class Load:
    """Writers of runs that share chunks, a third of which they delete again, and readers of them."""

    def __init__(self, urls, writers, readers, token=None):
        self.urls, self.statuses, self.kept, self.deleted, self.versions = urls, Counter(), {}, set(), []
        self._token, self._headers = token, {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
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

    def _request(self, method, url, path, body=None):
        options = {"body": body and orjson.dumps(body), "headers": self._headers}
        return self._pool.request(method, f"{url}/api/v1{path}", **options)

    def _call(self, method, path, body=None):
        try:
            response = self._request(method, random.choice(self.urls), path, body)
        except urllib3.exceptions.HTTPError:
            response = None
        with self._lock:
            self.statuses[response.status if response else "no answer"] += 1
        if not response or response.status >= 502:
            time.sleep(0.05)
        return response if response and response.status < 300 else None

    def _write(self):
        doomed = random.random() < 1 / 3
        # Some predictions are shared with kept runs, and some only among deleted ones.
        error = random.randrange(30) + 20 * doomed
        if random.random() < 1 / 2:  # The others are new, so that chunks are being written at every crash.
            error += random.randrange(2**20) / 2**20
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

    def _has_its_pairs(self, url, id, error):
        response = self._request("GET", url, f"/runs/{id}/pairs?limit={len(ACTUAL)}")
        pairs = response.json()["pairs"] if response.status == 200 else []
        return [(pair["actual"], pair["predicted"]) for pair in pairs] == [(a, a + error) for a in ACTUAL]

    def report(self, server, environment=None):
        """Asks `server` for every run that was acknowledged and not deleted, then runs `check`."""
        stored = {run.id: run.metrics["mae"] for run in Client(server.url, token=self._token).runs()}
        whole = [
            stored.get(id) == error and self._has_its_pairs(server.url, id, error)
            for id, error in self.kept.items()
        ]
        settings = {**os.environ, **(environment or {})}
        checked = evalbook("check", "--json", "--database", server.database, env=settings)
        return {
            "acknowledged": len(self.versions),
            "deleted": len(self.deleted),
            "lost": whole.count(False),
            "undeleted": len(self.deleted & stored.keys()),
            "versions given twice": len(self.versions) - len(set(self.versions)),
            "statuses": dict(self.statuses),
            "problems": orjson.loads(checked.stdout)["problems"] if checked.stdout else [checked.stderr],
        }


def steady(database_url, seconds, replicas=1, meanwhile=lambda: None):
    servers = [Server(database_url) for _ in range(replicas)]
    try:
        load = Load([server.url for server in servers], writers=32, readers=8)
        with load.running():
            time.sleep(seconds / 2)
            meanwhile()
            time.sleep(seconds / 2)
        return load.report(servers[0])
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
        return load.report(server)


def installation(cluster, seconds, writers=32, readers=8):
    """Two replicas behind nginx and PgBouncer, with the object store. A replica dies, and then the store."""
    with ExitStack() as parts:
        folder = Path(parts.enter_context(tempfile.TemporaryDirectory()))
        store = parts.enter_context(Minio(folder))
        database_url = parts.enter_context(closing(PgBouncer(cluster))).before(cluster.new_database())
        shared = {**store.environment, "EVALBOOK_CHUNKS": store.new_url()}

        def settings(name):
            return {**shared, "EVALBOOK_CHUNKS_CACHE": str(folder / f"cache-{name}")}

        def replica(name):
            return parts.enter_context(Server(database_url, environment=settings(name)))

        token = _new_token(database_url, settings("token"))
        replicas = [replica("one"), replica("two")]
        load = Load([parts.enter_context(_nginx_before(replicas)).url], writers, readers, token)
        stages = {
            "all up": lambda: None,
            "a replica killed": replicas[0].kill,
            "it is back": replicas[0].start,
            "the object store killed": store.kill,
            "that is back": store.start,
        }
        acknowledged = {}
        with load.running():
            for stage, begin in stages.items():
                begin()
                before = len(load.versions)
                time.sleep(seconds / len(stages))
                if store.process.poll() is None:  # However short the stage, logging has to go on in it.
                    wait_until(lambda before=before: len(load.versions) > before + writers, 60)
                acknowledged[stage] = len(load.versions) - before
        # With empty caches, so that the pairs have to come from the object store.
        return load.report(replica("new"), settings("check")) | {"acknowledged by stage": acknowledged}


def _new_token(database_url, environment):
    arguments = ("token", "create", "soak", "--role", "write", "--database", database_url)
    return evalbook(*arguments, env={**os.environ, **environment}, check=True).stdout.strip()


def _nginx_before(replicas):
    """With the site that users are given."""
    port, servers = free_port(), " ".join(f"server 127.0.0.1:{each.port};" for each in replicas)
    site = NGINX_SITE.read_text().replace("server 127.0.0.1:8000;", servers)
    return Nginx(site=site.replace("listen 8080;", f"listen 127.0.0.1:{port};"), port=port)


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
        print("Two replicas, nginx, PgBouncer and MinIO:", installation(cluster, duration))
