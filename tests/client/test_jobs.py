"""Real jobs against a server in trouble."""

import subprocess
import sys
import textwrap
import threading
import time
from datetime import datetime, timezone

import numpy as np
import pytest

import evalbook
from evalbook.client.inputs import frames
from tests.support import server as cli
from tests.support.trouble import Trouble


@pytest.fixture
def trouble(server, client, monkeypatch):
    proxy = Trouble(server.url)
    monkeypatch.setenv("EVALBOOK_URL", proxy.url)
    yield proxy
    proxy.become("down")


def job(code):
    # It ends with os._exit, so that nothing can rely on exit hooks.
    script = f"import os, time, evalbook, numpy as np\n{textwrap.dedent(code)}\nos._exit(0)"
    result = subprocess.run([sys.executable, "-uc", script], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize("mode", ["down", "stalls", "503", "dies after committing", "another service"])
def test_each_run_arrives_once_with_its_own_time(client, trouble, mode):
    trouble.become(mode)
    statuses = job("""
        print(evalbook.log("a", actual=[1, 2], predicted=[1, 3]).status)
        print(evalbook.log("a", actual=[1, 2], predicted=[1, 5]).status)
        with evalbook.open_run("b") as run:
            for batch in range(20):
                run.add(actual=[batch], predicted=[0])
        print(run.result.status)
    """)
    ended = datetime.now(timezone.utc)
    assert statuses == ["spooled"] * 3
    trouble.become("well")
    assert cli.evalbook("sync").returncode == cli.evalbook("sync").returncode == 0
    runs = client.runs(sort="created_at")
    assert [(run.name, run.version, run.metrics["mae"]) for run in runs] == [
        ("a", 1, 0.5),
        ("a", 2, 1.5),
        ("b", 1, 9.5),
    ]
    assert all(datetime.fromisoformat(run.evaluated_at.replace("Z", "+00:00")) < ended for run in runs)


def test_a_later_call_delivers_and_a_refused_run_blocks_nothing(client, trouble, tmp_path):
    evalbook.log("bad", actual=[1], predicted=[1], time=["soon"])
    evalbook.log("good", actual=[1], predicted=[1])
    with evalbook.open_run("short") as run:
        run.add(actual=[1], predicted=[1])
        run.add(actual=[1], predicted=[1], features={"other": [1]})
    trouble.become("well")
    assert evalbook.log("later", actual=[1], predicted=[1]).version == 1
    assert [(run.name, run.status) for run in client.runs(sort="created_at")] == [
        ("good", "finished"),
        ("short", "open"),
        ("later", "finished"),
    ]
    assert any("time order" in path.read_text() for path in tmp_path.glob("spool/*/refused/*.reason"))
    assert evalbook.log("bad", actual=[1], predicted=[1], time=["soon"]).status == "refused"


def test_a_run_goes_only_to_its_own_server_and_a_token_only_to_its_own(server, client, trouble, tmp_path):
    evalbook.log("theirs", actual=[1], predicted=[1], token="their-secret")
    (kept,) = tmp_path.glob("spool/**/*.request")
    assert b"their-secret" not in kept.read_bytes()
    client.log("ours", actual=[1], predicted=[1])
    assert cli.evalbook("sync", "--url", server.url).returncode == 4
    assert [run.name for run in client.runs()] == ["ours"]
    trouble.become("well")
    assert cli.evalbook("sync", "--url", server.url, "--token", "our-secret").returncode == 0
    assert set(trouble.authorizations) == {None}


def test_strict_raises_and_spools_nothing(client, trouble, tmp_path):
    with pytest.raises(evalbook.Unreachable):
        evalbook.log("a", actual=[1], predicted=[1], strict=True)
    with pytest.raises(evalbook.Refused, match="time order"):
        client.log("a", actual=[1], predicted=[1], time=["soon"])
    assert not (tmp_path / "spool").exists()


def test_forked_children_and_threads(client):
    job("""
        import multiprocessing, threading
        evalbook.log("parent", actual=[1], predicted=[1])
        fork = multiprocessing.get_context("fork")
        with evalbook.open_run("fed") as run:
            def work(number):
                evalbook.log("each", actual=[1], predicted=[number], strict=True)
                run.add(actual=[number], predicted=[0], batch=number)
            kinds = [threading.Thread, fork.Process] * 3
            workers = [kind(target=work, args=(number,)) for number, kind in enumerate(kinds)]
            [worker.start() for worker in workers[1::2] + workers[::2]]
            [worker.join() for worker in workers]
    """)
    assert sorted(run.version for run in client.runs("name = 'each'")) == [1, 2, 3, 4, 5, 6]
    assert [row["actual"] for row in client.pairs("fed").pairs] == [0, 1, 2, 3, 4, 5]


def test_several_processes_feed_one_run_and_the_last_finishes_it(client):
    code = """
        with evalbook.open_run("shared", key="job-7", rank={0}, world_size=3) as run:
            for batch in range({0}):
                run.add(actual=[{0}], predicted=[0], id=[10 * {0} + batch])
        print(run.result.status)
    """
    assert [job(code.format(rank)) for rank in (2, 0, 1)] == [["open"], ["open"], ["finished"]]
    assert [row["id"] for row in client.pairs("shared").pairs] == [10, 20, 21]


def test_an_exception_leaves_the_run_open(client):
    def evaluate():
        with client.open_run("crashed") as run:
            run.add(actual=[1], predicted=[1])
            raise KeyError

    with pytest.raises(KeyError):
        evaluate()
    assert [run.status for run in client.runs()] == ["open"]


def test_a_large_run_goes_in_batches_and_whole_or_not_at_all(client, monkeypatch):
    values = np.arange(140_000.0)
    whole = client.log("a", actual=values, predicted=values + 1, id=values)
    monkeypatch.setattr(frames, "_BATCH_BYTES", 1 << 20)
    assert (
        client.log("a", actual=values, predicted=values + 1, id=values)["fingerprint"] == whole["fingerprint"]
    )
    with pytest.raises(evalbook.Refused, match="unique"):
        client.log("a", actual=values, predicted=values, id=values % 139_999)
    assert len(client.runs()) == 2


def test_the_client_loads_nothing_of_the_server(client):
    loaded = job("""
        import sys
        evalbook.log("a", actual=[1], predicted=[1], strict=True)
        print(*{"flask", "sqlalchemy", "polars", "pandas", "scipy"} & set(sys.modules))
    """)
    assert loaded == []


def test_an_unwritable_spool_costs_neither_the_job_nor_the_run(client, trouble, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EVALBOOK_SPOOL", str(tmp_path / "file"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert job('print(evalbook.log("a", actual=[1], predicted=[2]).status)') == ["spooled"]
    trouble.become("well")
    assert cli.evalbook("sync").returncode == 0
    assert client.run("a").n == 1


def log(name="a", **more):
    return evalbook.log(name, actual=[1], predicted=[2], **more)


def test_a_busy_server_is_waited_for_and_asked_once(trouble):
    trouble.become("scores slowly")
    assert log().metrics["mae"] == 1
    assert trouble.paths.count("/api/v1/runs") == 1


def test_a_short_wait_needs_no_answer_from_ready(trouble):
    trouble.hides_ready, trouble.scoring_seconds = True, 0.6
    trouble.become("scores slowly")
    assert log().status == "finished"


@pytest.mark.parametrize("backlog", [None, "a", "other"])
def test_a_stalled_server_holds_a_job_for_two_seconds_at_most(trouble, backlog):
    if backlog:
        log(backlog)
    trouble.become("stalls")
    started = time.monotonic()
    assert log().status == "spooled"
    assert time.monotonic() - started < 2


def test_a_large_run_waits_for_a_stalled_server_only_once(trouble, monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_BYTES", 1 << 20)
    trouble.become("stalls")
    assert evalbook.log("a", actual=np.zeros(140_000), predicted=np.ones(140_000)).status == "spooled"
    assert trouble.paths == ["/api/v1/runs", "/ready"]


def test_a_job_stays_away_as_long_as_retry_after_says(trouble):
    trouble.become("429")
    assert log().status == "spooled"
    trouble.become("well")
    assert (log().status, log("other").status, len(trouble.paths)) == ("spooled", "spooled", 1)
    time.sleep(1)
    assert log().version == 3


def test_a_strict_call_tries_again_after_retry_after_if_it_has_the_time(trouble):
    trouble.become("429")
    threading.Timer(0.5, trouble.become, ["well"]).start()
    assert (log(strict=True).version, len(trouble.paths)) == (1, 2)
    trouble.become("429")
    trouble.retry_after = "Fri, 01 Jan 2100 00:00:00 GMT"
    with pytest.raises(evalbook.Unreachable, match="429") as raised:
        log(strict=True)
    assert raised.value.retry_after > 3600


def test_runs_can_follow_a_server_that_moved(server, client, trouble):
    trouble.become("moved")
    assert f"evalbook sync --url {server.url} --moved-from {trouble.url}" in log().reason
    trouble.become("down")
    assert f"--moved-from {trouble.url}" in cli.evalbook("sync", "--url", server.url).stderr
    assert cli.evalbook("sync", "--url", server.url, "--moved-from", server.url).returncode == 2
    assert cli.evalbook("sync", "--url", server.url, "--moved-from", trouble.url).returncode == 0
    assert client.run("a").n == 1


def test_the_gate_command_does_not_pass_a_name_that_waits(trouble):
    trouble.become("well")
    log()
    trouble.become("down")
    evalbook.log("a", actual=[1], predicted=[100])
    trouble.become("well")
    gated = cli.evalbook("gate", "a", "--max", "mae=5")
    assert (gated.returncode, "still waits in the spool" in gated.stderr) == (2, True)
    cli.evalbook("sync")
    assert cli.evalbook("gate", "a", "--max", "mae=5").returncode == 1


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [("example.org", True), ("127.0.0.1", False), ("a, 127.0.0.0/8", False), ("*", False)],
)
def test_proxies(server, trouble, monkeypatch, no_proxy, proxied):
    trouble.become("well")
    for name in ("http_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", trouble.url.replace("//", "//me:p%40ss@"))
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert log(url=server.url, strict=True).status == "finished"
    assert trouble.paths == [server.url + "/api/v1/runs"] * proxied
    assert trouble.passwords == ["Basic bWU6cEBzcw=="] * proxied


def test_a_private_ca(trouble, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    trouble.certificate = certificate, key
    trouble.become("well")
    url = trouble.url.replace("http", "https")
    assert "CERTIFICATE_VERIFY_FAILED" in log(url=url).reason
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    assert log(url=url).version == 2


def test_a_job_can_log_from_an_exit_hook(client):
    code = "import atexit, evalbook.client.inputs.arrays\n"
    code += "atexit.register(evalbook.log, 'a', actual=[1], predicted=[2])"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert client.run("a").n == 1


@pytest.mark.parametrize("backlog", [None, "other"])
def test_a_stalled_server_is_waited_for_once_and_used_as_soon_as_it_is_back(client, trouble, backlog):
    if backlog:
        log(backlog)
    trouble.become("stalls")
    log(step=1)
    started = time.monotonic()
    assert {log(step=step).status for step in (2, 3, 4)} == {"spooled"}
    assert time.monotonic() - started < 1.5
    trouble.become("well")
    log(step=5)
    time.sleep(0.5)
    assert log(step=6).status == "finished"
    assert [run.step for run in client.runs("name = 'a'", sort="version")] == [1, 2, 3, 4, 5, 6]


def test_localhost_and_its_number_are_one_address(client, trouble):
    client.log("a", actual=[1], predicted=[1])
    log(url=trouble.url.replace("127.0.0.1", "localhost"))
    trouble.become("well")
    assert "still waits in the spool" in cli.evalbook("gate", "a", "--max", "mae=0.5").stderr
    assert log().version == 3


def test_a_gate_says_that_its_name_waits_for_another_address(server, client, trouble):
    client.log("a", actual=[1], predicted=[1])
    log()
    said = cli.evalbook("gate", "a", "--max", "mae=5", "--url", server.url).stderr
    assert f"evalbook sync --url {server.url} --moved-from {trouble.url}" in said


def test_sync_lists_and_discards_with_no_server(trouble):
    assert "Nothing waits" in cli.evalbook("sync").stdout
    log("kept")
    with evalbook.open_run("stray") as run:
        run.add(actual=[1], predicted=[1])
    assert cli.evalbook("sync").stdout.split()[-4:] == ["0", "0", "0", "2"]
    assert cli.evalbook("sync", "--discard", "--yes").returncode == 2
    assert "stray" in cli.evalbook("sync", "--discard", "--name", "stray", "--yes").stdout
    (listed,) = cli.evalbook("sync", "--list").stdout.splitlines()[1:]
    assert (listed.split()[0], "waiting" in listed) == ("kept", True)
