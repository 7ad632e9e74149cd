"""What release 0.1.0 left in users' hands still works: its client, its spools and its exports."""

import hashlib
import io
import json
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from evalbook import Client
from evalbook.server.app import create_app
from tests.support.api import Api
from tests.support.server import Server, evalbook

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/0.1.0"
RELEASE_COMMIT = "1e4ad3c"
# Each run and its pairs, as the release's server gave them.
RUNS = json.loads((FIXTURES / "runs.json").read_text())
# These belong to one logging of a run, and not to its content.
IDENTITY = ("id", "project", "created_at")

JOB = """
import sys
import evalbook
import numpy as np

assert evalbook.__file__.startswith(sys.argv[1]), evalbook.__file__
client = evalbook.Client(strict=True)
actual = np.arange(200.0)
features = {"kind": ["x", "y"] * 100}
a = client.log("a", actual=actual, predicted=actual + 2, id=actual, features=features, params={"depth": 3})
with client.open_run("b") as run:
    for rows in (slice(100), slice(100, 200)):
        part = actual[rows]
        run.add(actual=part, predicted=part + part % 2, id=part, features={"kind": features["kind"][rows]})
b = client.edit(run.result, note="better")
client.set_alias("champion", a)
gate = client.gate(b, "@champion", rules=[{"metric": "mae", "max_worsening": 0}])
for result in (
    client.run("a"), client.runs(), client.pairs(a), client.metrics(a, by="kind"), client.explain(a),
    client.compare(a, b, by="kind"), client.compare_pairs(a, b), client.segments(a, b), client.leaderboard(),
    client.summary(), client.history(), client.projects(), client.catalogue(), gate,
):
    repr(result)  # Printing reads the keys that the client relies on.
print(a.metrics["mae"], b.metrics["mae"], client.compare(a, b).verdict, gate.outcome, *client.aliases())
"""


@pytest.fixture(scope="module")
def released_source(tmp_path_factory):
    if not shutil.which("git") or not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout, so the release's source is not at hand")
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT, "service"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the release's commit, {RELEASE_COMMIT}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "service"


@pytest.fixture
def released(released_source, client, tmp_path):
    """Runs Python with the release's code, pointed at today's server."""

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(released_source)}
        done = subprocess.run(
            [sys.executable, *arguments], env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return python


def assert_whole(client, run, recorded, but=()):
    """Later releases may add keys and metrics, but must keep all that was there."""
    expected = {key: value for key, value in recorded["run"].items() if key not in but}
    metrics, undefined = expected.pop("metrics"), expected.pop("undefined")
    assert {key: run[key] for key in expected} == expected
    assert {name: run.metrics[name] for name in metrics} == pytest.approx(metrics)
    assert undefined.keys() <= run.undefined.keys()
    assert client.pairs(run).pairs == recorded["pairs"]


def test_the_released_client_works_against_this_server(released, released_source):
    assert released("-c", JOB, released_source).split() == ["2.0", "0.5", "b", "pass", "champion"]


def test_the_released_commands_work_against_this_server(released, client, tmp_path):
    (tmp_path / "ridge.csv").write_text("actual,predicted\n4,5\n8,6\n")
    released("-m", "evalbook", "log", "ridge.csv")
    assert client.run("ridge").metrics["mae"] == 1.5
    assert "ridge@1" in released("-m", "evalbook", "show", "ridge")
    assert json.loads(released("-m", "evalbook", "export", "out", "--json"))["fetched"] == 1


def readdress_spool(target, url, fixtures=FIXTURES):
    """A spool names its server in its folder's name, and on the first line of each request."""
    (source,) = (fixtures / "spool").iterdir()
    folder = shutil.copytree(source, target / hashlib.sha256(url.encode()).hexdigest()[:16])
    for path in folder.rglob("*.request"):
        first_line, body = path.read_bytes().split(b"\n", 1)
        path.write_bytes(json.dumps(json.loads(first_line) | {"url": url}).encode() + b"\n" + body)
    return folder


def test_a_released_spool_is_delivered_whole(server, tmp_path):
    folder = readdress_spool(tmp_path / "spool", server.url)
    done = evalbook("sync", "--url", server.url)
    assert (done.returncode, "Refused runs" in done.stderr) == (0, True)
    client = Client(server.url, project="kept")
    for run, recorded in zip(client.runs(sort="created_at"), RUNS[:2], strict=True):
        assert_whole(client, run, recorded, but=IDENTITY)
    assert list(folder.rglob("*.request")) == list(folder.glob("refused/*.request"))

    # The refused run is read again, and refused for its own fault and not as a damaged file.
    (refusal,) = client.sync(retry_refused=True).refused
    assert refusal.startswith("bad:")
    assert "time order" in refusal


def test_a_released_spool_is_whole_though_its_clock_put_the_finish_first(database_url, tmp_path):
    with Server(database_url, workers=1) as server:
        folder = readdress_spool(tmp_path / "spool", server.url)
        *_, first_batch, _, finish = sorted(folder.glob("*.request"))
        finish.rename(folder / (first_batch.name[:20] + finish.name[20:]))
        client = Client(server.url, project="kept")
        assert client.sync().delivered == 2
        assert_whole(client, client.run("net"), RUNS[1], but=IDENTITY)


def test_a_released_export_is_imported_whole(database_url):
    with Server(database_url, workers=1) as server:
        done = evalbook("import", FIXTURES / "export", "--url", server.url)
        assert done.returncode == 0, done.stderr
        client = Client(server.url, project="kept")
        for run, recorded in zip(client.runs(sort="created_at"), RUNS, strict=True):
            assert_whole(client, run, recorded)
        assert client.run("@champion").id == RUNS[0]["run"]["id"]
        assert client.run("ridge@all", dataset="holdout").metrics["mae"] == 0.5
        (series,) = client.get("/history", name="net", metric="mae", every="day")["series"]
        assert [(point["period"], point["value"]) for point in series["points"]] == [("2026-02-01", 2)]


def test_a_released_database_reads_as_one_table(tmp_path):
    """Its two lines have no ids and the same actuals, so the second replaces the first."""
    database = tmp_path / "evalbook.db"
    database.write_bytes(lzma.decompress((FIXTURES.parent / "0001.db.xz").read_bytes()))
    api = Api(create_app(str(database), tokenless=True))
    api.sql("DELETE FROM tokens")  # Their secrets were thrown away.
    table = api.get("/runs/line@all")
    assert (table["n"], table["replaced_rows"], table["metrics"]["mae"]) == (3, 3, pytest.approx(2 / 3))
    (series,) = api.get("/history", name="line", metric="mae", every="day")["series"]
    assert [(point["n"], point["value"]) for point in series["points"]] == [(3, pytest.approx(2 / 3))]
    api.database.close()
