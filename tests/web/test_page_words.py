"""Messages reach a page in its own words."""

import pytest

from evalbook.expressions import grammar
from evalbook.metrics.registry import BUILT_IN
from evalbook.pair_queries.dependence import SWITCH_OFF
from evalbook.web.page_words import as_typed, in_page_words


@pytest.mark.parametrize(
    ("message", "said"),
    [
        (f"Paired t test. {SWITCH_OFF}. Without ids, more", "Paired t test. Without ids, more"),
        ("The totals have no column 'x'. Add it to `sum_by`.", "Add it to the columns to total by."),
        ("It's in 'a' but not in 'b'. Compare their 1,200 common rows with rows=shared.", "not in 'b'."),
        ("The run's column '`where`' doesn't fit `where`.", "column '`where`' doesn't fit the search."),
        ("Parameter 'where': Too long.", "The search: Too long."),
    ],
)
def test_parameters_are_reworded_and_a_users_text_is_not(message, said):
    assert in_page_words(message).endswith(said)


def test_a_filter_of_rows_and_a_search_of_runs_each_get_their_own_examples(lite):
    lite.log("m")
    rows, runs = (lite.http.get(f"{path}?where=actual >").text for path in ("/runs/m", "/runs"))
    assert "The filter ends too early" in rows
    assert "params.depth in (3, 9)" not in rows
    assert "The search ends too early" in runs
    assert "or step is null" in runs


def test_only_a_pages_script_gets_the_apis_errors_reworded(lite):
    for headers, subject in (({}, "`where`"), ({"X-Evalbook-Page": "1"}, "The search")):
        assert lite.http.get("/api/v1/runs?where=n >", headers=headers).json["detail"].startswith(subject)


@pytest.mark.parametrize("metric", ["mae", "mse", "mape", "wape", "median_ae"])
def test_a_formula_that_a_page_shows_can_be_typed(metric):
    assert grammar.parse_formula(as_typed(BUILT_IN[metric].formula))
