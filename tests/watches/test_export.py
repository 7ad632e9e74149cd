"""Watches go with an exported project."""

from click.testing import CliRunner

from evalbook import Client
from evalbook.cli import main


def test_an_import_adds_the_exported_watches(client, tmp_path):
    client.log("eta", actual=[1, 2], predicted=[2, 4])
    client.watch("drift", name="eta", metric="mae", max=1)
    client.watch("totals", name="sales", sum_by=["store", "ds"])
    options = "--every week --stale-after 36h --drift --format teams"
    result = CliRunner().invoke(main, ["watch", "feeds", *options.split()])
    assert result.exit_code == 0, result.output
    copy = f"{client.project}-copy"
    for command in (["export", str(tmp_path / "out")], ["import", str(tmp_path / "out"), "--project", copy]):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    watch = Client(project=copy).watch("drift")
    assert (watch["name"], watch["metric"], watch["max"]) == ("eta", "mae", 1)
    assert Client(project=copy).watch("totals")["sum_by"] == ["store", "ds"]
    feeds = Client(project=copy).watch("feeds")
    assert (feeds["stale_after"], feeds["drift"], feeds["format"]) == ("36h", True, "teams")
