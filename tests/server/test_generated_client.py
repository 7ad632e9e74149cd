"""A client that a third party's tool generates from /openapi.json."""

import importlib
import io
import subprocess
import sys

import polars as pl
import pytest
import urllib3


def test_openapi_python_client_logs_reads_and_downloads(server, client, tmp_path, monkeypatch):
    pytest.importorskip("openapi_python_client", reason="pip install openapi-python-client")
    (tmp_path / "openapi.json").write_bytes(urllib3.request("GET", server.url + "/openapi.json").data)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = "generate --path openapi.json --config config.json --meta none --output-path generated"
    made = subprocess.run(
        [sys.executable, "-m", "openapi_python_client", *options.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Unable to process" not in made.stdout + made.stderr
    monkeypatch.syspath_prepend(tmp_path)
    models = importlib.import_module("generated.models")
    http = importlib.import_module("generated").Client(server.url, raise_on_unexpected_status=True)

    def call(operation, *arguments, **options):
        module = importlib.import_module(f"generated.api.{operation}")
        reply = module.sync(*arguments, client=http, project=client.project, **options)
        assert not isinstance(reply, models.Problem), reply
        return reply

    run = call("runs.log_run", body=models.RunBody(name="a", actual=[1, 2], predicted=[2, 4]))
    rows = [{"id": 1, "actual": 1, "predicted": 1}, {"id": 2, "actual": 2, "predicted": 3}]
    call("runs.log_run", body=models.RunBody(name="b", pairs=rows, dataset="d"))
    assert call("runs.get_run", run.id).metrics["mae"] == 1.5
    assert [each.name for each in call("runs.list_runs").runs] == ["b", "a"]
    assert [pair["error"] for pair in call("pairs.read_pairs", "b").pairs] == [0, 1]
    assert call("comparisons.compare", a="a", b="a").n == 2
    for format, read in (("csv", pl.read_csv), ("parquet", pl.read_parquet)):
        file = call("pairs.download_pairs", "a", format_=models.DownloadPairsFormat(format))
        assert read(io.BytesIO(file.payload.read()))["predicted"].to_list() == [2, 4]
