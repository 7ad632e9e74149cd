import pytest

from tests.support.flaky import Network


@pytest.mark.parametrize(("other_day", "is_told"), [("2026-01-03", True), ("2026-01-01", False)])
def test_adopting_a_run_says_so_if_it_hides_a_newer_one(lite, tmp_path, caplog, other_day, is_told):
    network = Network(lite.app)
    network.down = True
    network.client(tmp_path / "spool").log("net", actual=[0], predicted=[1], evaluated_at="2026-01-02")
    network.down = False
    client = network.client(tmp_path / "spool", network.token("a"))
    assert client.log("net", actual=[0], predicted=[2], evaluated_at=other_day).version == 1
    assert client.sync(adopt=True).delivered == 1
    assert ("now means net@2" in caplog.text) == is_told
