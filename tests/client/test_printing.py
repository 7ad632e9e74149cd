"""What results look like when they are printed."""

import pytest

from evalbook.client.results import Result


@pytest.mark.parametrize("name", ["interval", "p_value"])
@pytest.mark.parametrize("value", ["daily", 15, 123.25, ["a"]])
def test_a_column_may_be_named_like_a_statistic(name, value):
    assert Result(pairs=[{name: value}]).table() == [[name], [str(value)]]
