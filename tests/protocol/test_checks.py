"""The client and the server judge a run alike, so that nothing waits in a spool only to be refused."""

from dataclasses import fields
from functools import reduce

import pytest

import evalbook
from evalbook.api.schemas.inputs import ColumnRoles
from evalbook.cli import main
from evalbook.client.arguments import Extras
from evalbook.protocol import limits, roles
from tests.support.server import free_port

PAIR = {"actual": [1, 2], "predicted": [1, 3]}


def nested(depth):
    return reduce(lambda inner, _: {"a": inner}, range(depth), 1)


def log_with_no_server(name="a", **arguments):
    return evalbook.log(name, **PAIR | arguments, url=f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("labels", "status"),
    [
        ({"name": "a\x7f"}, 422),
        ({"name": "a\x85b"}, 422),
        ({"project": "a\tb"}, 422),
        ({"note": "a\0"}, 422),
        ({"step": 2**63}, 422),
        ({"params": {"a": [{"b\0": 1}]}}, 422),
        ({"params": nested(limits.NESTING.most + 1)}, 413),
        ({"params": {"a": "x" * limits.LABEL_BYTES.most}}, 413),
        ({"params": {"a" * 100: {"b" * 100: 1}}}, 413),
        ({"tags": {str(key): "x" for key in range(limits.LABEL_KEYS.most + 1)}}, 413),
    ],
)
def test_both_refuse_a_bad_label(lite, labels, status):
    lite.log(**{"name": "a", **labels}, expect=status)
    with pytest.raises(ValueError, match=f"`{next(iter(labels))}`"):
        log_with_no_server(**labels)


def test_both_take_labels_at_their_limits(lite):
    labels = {"name": "é" * 200, "note": "a\nb", "step": 2**63 - 1, "params": nested(limits.NESTING.most)}
    assert lite.log(**labels)["status"] == "finished"
    assert log_with_no_server(**labels).status == "spooled"


@pytest.mark.parametrize("role", ["weight", "scale", "squared_scale"])
def test_both_refuse_a_negative_value_unless_its_row_is_dropped(lite, role):
    problem = lite.table("a", PAIR | {"x": [1, -1]}, columns={role: "x"}, expect=422)
    assert problem["code"] == f"invalid_{role}"
    with pytest.raises(ValueError, match=f"`{role}` is negative or infinite at index 1"):
        log_with_no_server(**{role: [1, -1]})
    gap = {"actual": [1, None]}
    assert lite.table("a", PAIR | gap | {"x": [1, -1]}, columns={role: "x"}, missing="drop")["n"] == 1
    assert log_with_no_server(**gap, **{role: [1, -1]}, missing="drop").status == "spooled"


@pytest.mark.parametrize(
    ("levels", "status"), [([0.0], 422), ([1.0], 422), ([n / 101 for n in range(1, 101)], 413)]
)
def test_both_refuse_bad_quantiles(lite, levels, status):
    lite.table("a", PAIR, columns={"quantiles": {str(level): "predicted" for level in levels}}, expect=status)
    with pytest.raises(ValueError, match="quantile"):
        log_with_no_server(quantiles={level: [1, 2] for level in levels})


def test_every_way_in_offers_every_role():
    every = {*roles.PAIR, *roles.OPTIONAL, "quantiles"}
    assert {field.name for field in fields(roles.Roles)} == every
    assert set(ColumnRoles().fields) == every
    assert {*roles.PAIR, *Extras.__annotations__} == every | {"features"}
    assert every - {option.name for option in main.commands["log"].params} == {"quantiles"}  # --quantile
