"""Posts of actuals beside other writers, through a crash, and through copies and exports."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import orjson
import polars as pl
import urllib3

from evalbook import Client
from evalbook.cli.export.folder import write
from evalbook.cli.export.restoring import read
from evalbook.server.app import create_app
from evalbook.services.admin import checkup
from evalbook.store import copying
from evalbook.store.schema import open_database
from tests.api.test_actuals import actuals, own, post, state, undo, waiting
from tests.support.api import Api
from tests.support.server import Server, wait_until


def test_every_run_gets_every_post_whatever_happens_beside_it(api):
    ids = list(range(12))

    def work(number):
        mine = Api(api.app)
        waiting(mine, f"kept{number}", ids, ids)
        waiting(mine, f"moved{number}", ids, ids, dataset="typo")
        waiting(mine, f"gone{number}", ids, ids)
        opened = {"name": f"parts{number}", "status": "open", "dataset": "deliveries", "actuals": "dataset"}
        path = f"/runs/{mine.call('POST', '/runs', opened)['id']}"
        mine.call("PUT", f"{path}/batches/0", {"pairs": {"id": ids, "predicted": ids}})
        post(mine, [number], [number + 1])
        mine.call("POST", f"{path}/finish", {})
        mine.call("PATCH", f"/runs/moved{number}", {"dataset": "deliveries"})
        mine.call("DELETE", f"/runs/gone{number}")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, ids))
    found = api.get("/runs")["runs"]
    assert [(run["n"], run["metrics"]["mae"]) for run in found] == [(12, 1)] * 36
    assert checkup.check(api.database).problems == []


def test_a_post_is_whole_or_absent_after_a_kill(database_url):
    api = Api(create_app(database_url, tokenless=True))
    for number in range(15):
        waiting(api, f"m{number}", np.arange(2000), np.full(2000, number))
    answered = []

    def keep_posting(url, numbers):
        with suppress(urllib3.exceptions.HTTPError):
            for number in numbers:
                body = orjson.dumps({"dataset": "deliveries", "pairs": {"id": [number], "actual": [1]}})
                headers = {"Content-Type": "application/json"}
                reply = urllib3.request(
                    "POST", f"{url}/api/v1/actuals", body=body, headers=headers, retries=False
                )
                answered.append(reply.status)

    with Server(database_url, workers=1) as first, Server(database_url, workers=1) as second:
        replicas = [first, second]
        senders = [
            threading.Thread(target=keep_posting, args=(replica.url, range(start, 2000, 2)))
            for start, replica in enumerate(replicas)
        ]
        for sender in senders:
            sender.start()
        for replica in replicas:
            least = len(answered) + 3
            wait_until(lambda least=least: len(answered) >= least)
            time.sleep(0.03)  # Into the next post.
            replica.kill()
        for sender in senders:
            sender.join()
    stored = len(api.get("/actuals", limit=1000)["posts"])
    assert set(answered) == {200}
    assert len(answered) <= stored <= len(answered) + 2
    assert {(run["n"], run["revision"]) for run in api.get("/runs")["runs"]} == {(stored, stored + 1)}
    assert checkup.check(api.database).problems == []
    api.database.close()


def test_a_copy_has_the_revisions_and_the_posts(lite, database_url):
    own(lite, "own")
    fix = post(lite, [3, 4], [45, 9], correct=True)
    with closing(open_database(database_url)) as target:
        copying.copy(lite.database, target)
    copy = Api(create_app(database_url, tokenless=True))
    assert (actuals(copy, "own"), actuals(copy, "own", revision=1)) == ([28, 15, 45], [28, 15, 40])
    assert waiting(copy, ids=[3, 4, 5])["n"] == 2
    undo(copy, fix)
    assert actuals(copy, "own") == [28, 15, 40]
    copy.database.close()


def test_an_export_has_pending_rows_revisions_and_posts(tmp_path):
    api, folder = Api(create_app(str(tmp_path / "served.db"), tokenless=True)), tmp_path / "export"
    with Server(tmp_path / "served.db", workers=1) as server:
        source, target = (Client(server.url, project=name, strict=True) for name in ("default", "copy"))
        post(api, [9], [1])
        assert write(source, folder)["posts"] == 1
        own(api, "own")
        waiting(api, ids=[1, 3, 5])
        api.log("plain")
        assert write(source, folder)["fetched"] == 3
        read(target, folder)
        post(api, [1], [28])
        post(api, [3], [45], correct=True, on=["id"])
        own(api, "late")
        assert write(source, folder)["fetched"] == 3
        assert write(source, folder)["fetched"] == 0
        run = api.get("/runs/eta")
        assert pl.read_parquet(folder / f"pairs/run_id={run['id']}")["actual"].to_list() == [28, 45, None]
        assert read(target, folder)["added"] == 1
        assert read(target, folder)["added"] == 0
        read(Client(server.url, project="fresh", strict=True), folder)
    for project in ("copy", "fresh"):
        for name in ("own", "eta", "late", "plain"):
            assert state(api.get(f"/runs/{name}", project=project)) == state(api.get(f"/runs/{name}"))
        assert actuals(api, "own", revision=1, project=project) == [28, 15, 40]
        assert waiting(api, "new", ids=[9, 10, 11], project=project)["n"] == 1
        undo(api, api.get("/actuals", project=project)["posts"][0])
        assert actuals(api, "late", project=project) == [28, 15, 40]
    api.database.close()
