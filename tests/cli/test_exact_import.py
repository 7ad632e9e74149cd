"""An import gives each run the actuals that it has in the source, or fails and says why."""

import shutil

import polars as pl
import pytest

from evalbook import Client
from evalbook.cli.export.folder import write
from evalbook.cli.export.restoring import read
from evalbook.client.inputs import frames
from evalbook.errors import Conflict, Invalid
from tests.support.server import evalbook


@pytest.fixture
def copy(client):
    return Client(project=f"{client.project}-copy", strict=True)


def wait(client, name, dataset="houses", **labels):
    return client.log(name, predicted=[1, 2], id=[1, 2], dataset=dataset, **labels)


def post(client, values, **options):
    return client.actuals("houses", id=[1, 2], actual=values, **options)


def actuals(client):
    return {
        f"{run.name}@{run.version}": [pair["actual"] for pair in client.pairs(run).pairs]
        for run in client.runs()
    }


def transfer(client, copy, folder):
    write(client, folder)
    return read(copy, folder)


def undo_latest(client):
    client.undo_actuals(client.posts().posts[0]["id"])


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("post_first", [False, True])
def test_a_run_keeps_its_actuals_though_its_split_was_edited(
    client, copy, tmp_path, monkeypatch, post_first, batched
):
    steps = [lambda: wait(client, "a", split="test"), lambda: post(client, [3, 5], split="test")]
    for step in steps[::-1] if post_first else steps:
        step()
    client.edit("a", split="validation")
    if batched:
        monkeypatch.setattr(frames, "batch_rows", lambda _: 1)
    transfer(client, copy, tmp_path)
    assert actuals(copy) == actuals(client) == {"a@1": [3, 5]}
    undo_latest(copy)
    assert actuals(copy) == {"a@1": [None, None]}


def test_an_older_run_that_was_moved_in_takes_nothing(client, copy, tmp_path):
    wait(client, "old", dataset="elsewhere", split="train")
    wait(client, "new", split="test")
    post(client, [3, 5])
    client.edit("old", dataset="houses")
    transfer(client, copy, tmp_path)
    assert actuals(copy) == actuals(client) == {"old@1": [None, None], "new@1": [3, 5]}
    undo_latest(copy)
    assert copy.run("new").pending == 2


@pytest.mark.parametrize("second", ["first", "another"], ids=["the same folder", "another folder"])
@pytest.mark.parametrize("values", [[4, 6], None])
def test_a_post_that_the_source_undid_is_undone(client, copy, tmp_path, second, values):
    wait(client, "a")
    post(client, [3, 5])
    transfer(client, copy, tmp_path / "first")
    undo_latest(client)
    if values:
        post(client, values)
    transfer(client, copy, tmp_path / second)
    assert actuals(copy) == actuals(client) == {"a@1": values or [None, None]}
    assert len(copy.posts().posts) == len(client.posts().posts)


def test_an_older_export_undoes_nothing(client, copy, tmp_path):
    wait(client, "a")
    write(client, tmp_path / "old")
    post(client, [3, 5])
    transfer(client, copy, tmp_path / "new")
    with pytest.raises(Conflict, match="a@1"):
        read(copy, tmp_path / "old")
    assert actuals(copy) == {"a@1": [3, 5]}


def test_the_targets_own_posts_stay_and_the_import_fails(client, copy, tmp_path):
    wait(client, "a")
    transfer(client, copy, tmp_path)
    post(copy, [7, 8])
    post(client, [3, 5])
    write(client, tmp_path)
    done = evalbook("import", tmp_path, "--project", copy.project)
    assert done.returncode != 0
    assert "a@1" in done.stderr
    assert "Import into an empty project" in done.stderr
    assert actuals(copy) == {"a@1": [7, 8]}


def test_an_undo_that_a_later_post_blocks_stops_the_import(client, copy, tmp_path):
    wait(client, "a")
    post(client, [3, 5])
    transfer(client, copy, tmp_path)
    own = post(copy, [7, 8], correct=True)
    undo_latest(client)
    with pytest.raises(Conflict, match=f"post {own['id']} came after it"):
        transfer(client, copy, tmp_path)
    assert actuals(copy) == {"a@1": [7, 8]}


def test_edited_actuals_fail_the_import(client, copy, tmp_path):
    client.log("a", actual=[1, 2], predicted=[1, 2])
    write(client, tmp_path)
    (path,) = tmp_path.glob("pairs/*/pairs.parquet")
    pl.read_parquet(path.read_bytes()).with_columns(actual=9.0).write_parquet(path)
    with pytest.raises(Conflict, match="its file was edited"):
        read(copy, tmp_path)


def test_damaged_links_import_nothing(client, copy, tmp_path):
    wait(client, "a")
    write(client, tmp_path)
    shutil.copy(tmp_path / "runs.parquet", tmp_path / "links.json")
    with pytest.raises(Invalid, match=r"links\.json"):
        read(copy, tmp_path)
    assert not copy.runs()
