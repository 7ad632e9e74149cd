"""A row for each quantile level is refused, whether or not its actuals are known yet."""

import pytest

from evalbook.cli import local
from evalbook.cli.export import folder, restoring
from evalbook.client.inputs import frames
from evalbook.ingest import roles
from tests.support.server import evalbook

ROWS = "row,place,quantile_level,predicted\n1,N,0.05,60\n2,N,0.5,98\n3,S,0.05,70\n4,S,0.5,124\n"
WAITING = {"dataset": "d", "actuals": "dataset"}


@pytest.mark.parametrize("ids", [["place"], ["place", "quantile_level"], ["row"]])
def test_it_is_refused_whatever_the_ids_are(lite, ids):
    assert lite.file(ROWS, id=ids, expect=422, **WAITING)["code"] == "ambiguous_layout"


def test_it_is_refused_if_some_actuals_are_known(lite):
    rows = "id,level,actual,predicted\nN,0.05,100,60\nN,0.5,100,98\nS,0.05,,70\nS,0.5,,124\n"
    assert lite.file(rows, id=["id", "level"], expect=422, **WAITING)["code"] == "ambiguous_layout"


def test_the_command_refuses_it(client, tmp_path):
    (tmp_path / "long.csv").write_text(ROWS)
    done = evalbook("log", tmp_path / "long.csv", "--id=place", "--dataset=d", "--actuals=dataset")
    assert (done.returncode, "a row for each quantile level" in done.stderr) == (2, True)


@pytest.mark.parametrize("name", ["income_percentile", "prob"])
def test_a_feature_is_not_taken_for_a_level(lite, name):
    assert lite.file(ROWS.replace("quantile_level", name), id="row", **WAITING)["pending"] == 4


@pytest.mark.parametrize("batch_rows", [4, 100])
def test_one_that_an_earlier_release_took_is_imported(tmp_path, monkeypatch, batch_rows):
    ids = {"place": list("NNSSWW"), "quantile": [0.1, 0.9] * 3}
    with local.logged([], {}, []) as (client, _), monkeypatch.context() as earlier:
        earlier.setattr(roles, "refuse_misleading_names", lambda *_: None)
        client.log("eta", predicted=range(6), id=ids, dataset="d")
        client.actuals("d", id=ids, actual=[1, 1, 2, 2, 3, 3])
        folder.write(client, tmp_path)
    monkeypatch.setattr(frames, "batch_rows", lambda _: batch_rows)
    with local.logged([], {}, []) as (client, _):
        restoring.read(client, tmp_path)
        assert client.run("eta").n == 6
