"""Tables as Markdown, and one table behind CSV, Markdown and data frames."""

import csv
import io

import pytest
from click.testing import CliRunner

from evalbook.cli import main
from evalbook.protocol import markdown

SHOPS = ["a|b", "<i>*x*</i> @all\n[y](z)\x1b"]


@pytest.fixture
def logged(client):
    for name, error in (("# a", 1 / 3), ("b", 2)):
        predicted = [1 + error, 2 + error, 3, 4 - error]
        labels = {"features": {"shop": SHOPS * 2}, "params": {"lr": 0.123456789}}
        client.log(name, actual=[1, 2, 3, 4], predicted=predicted, **labels)
    return client


def test_every_form_of_a_table_has_the_same_columns_and_rows(logged):
    run, both = logged.run("b"), {"group_by": "name, params.lr"}
    for path, query, result in (
        ("/runs", {}, logged.runs()),
        ("/leaderboard", {}, logged.leaderboard()),
        ("/leaderboard", both, logged.leaderboard(**both)),
        ("/summary", both, logged.summary(**both)),
        ("/history", {}, logged.history()),
        (f"/runs/{run.id}/metrics", {"by": "shop"}, logged.metrics(run, by="shop")),
        ("/compare", {"a": "# a", "b": "b", "by": "shop"}, logged.compare("# a", "b", by="shop")),
    ):
        header, *rows = csv.reader(io.StringIO(logged.csv(path, **query)))
        lines = [line for line in logged.markdown(path, **query).splitlines() if line.startswith("|")]
        filled = [name for name, *cells in zip(header, *rows, strict=True) if any(cells)]
        shown = [name for name in filled if name not in ("id", "fingerprint", "test_set")]
        assert lines[0] == f"| {' | '.join(shown)} |"
        assert len(lines) - 2 == len(rows) == len(result.to_polars()) == 2
        assert sorted(result.to_pandas().columns) == sorted(header)


def test_users_text_stays_text_and_only_params_keep_all_digits(logged):
    table = logged.markdown("/runs/b/metrics", by="shop", metrics="mae")
    assert "| a\\|b | 2 | 1 |" in table
    assert "| &lt;i&gt;\\*x\\*&lt;/i&gt; @&#8203;all<br>\\[y\\](z)\\\\x1b | 2 | 2 |" in table
    runs = logged.markdown("/runs")
    assert "| 0.123456789 |" in runs
    assert "| 0.28868 |" in runs


def test_a_comparison_has_its_verdict_above_its_metrics(logged):
    text = logged.markdown("/compare", a="# a", b="b", metrics="mae,rmse")
    verdict, sides, *_, table = text.split("\n\n")
    assert verdict + "\n\n" == markdown.paragraph(logged.compare("# a", "b", metrics="mae,rmse").summary)
    assert sides == "a is # a@1 and b is b@1."
    assert table.startswith("| metric | a | b | delta | better | interval | p_value |\n| --- |")
    assert "\n| mae | 0.25 | 1.5 | 1.25 |" in table


@pytest.mark.parametrize(
    ("text", "shown"), [("# a", "\\# a"), ("- a", "\\- a"), ("1. a", "1\\. a"), ("1.5 a", "1.5 a")]
)
def test_a_sentence_begins_no_heading_or_list(text, shown):
    assert markdown.paragraph(text) == f"{shown}\n\n"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("shop = 'a\nb'", "shop = 'a<br>b'"),
        ("shop = 'a  b'", "<code>shop = 'a  b'</code>"),
        ("a@1 at 12:30:45", "a@1 at 12:30:45"),
        ("(@all) a@b.org :smile:", "(@&#8203;all) a@&#8203;b.org :&#8203;smile:"),
    ],
)
def test_a_cell_changes_only_what_would_link(text, shown):
    assert markdown.cell("where", text) == shown


def test_a_summary_begins_with_its_key(logged):
    assert logged.markdown("/summary", group_by="params.lr").startswith("| params.lr | metric |")


def test_several_test_sets_are_numbered(logged):
    logged.log("c", actual=[5, 7], predicted=[5, 6])
    assert {line[:5] for line in logged.markdown("/leaderboard").splitlines()[2:]} == {"| 1 |", "| 2 |"}


def test_a_comparison_says_why_a_metric_is_undefined(client):
    for name in "ab":
        client.log(name, actual=[1, 1, 1], predicted=[1, 2, 3], features={"shop": ["x"] * 3})
    reason = markdown.escaped(client.compare("a", "b", metrics="mae,r2")["undefined"]["r2"])
    query = {"a": "a", "b": "b", "metrics": "mae,r2"}
    assert f"r2 is undefined: {reason}" in client.markdown("/compare", **query)
    assert "r2 is undefined in some slices: " in client.markdown("/compare", by="shop", **query)


def test_commands_print_markdown(logged):
    def evalbook(command):
        return CliRunner().invoke(main, command.split(), catch_exceptions=False)

    for command in ("runs", "leaderboard", "summary", "history", "show b", "show b --by shop", "compare b b"):
        printed = evalbook(f"{command} --markdown").stdout
        assert "\n| --- | --- |" in printed
        assert printed == evalbook(f"{command} --format markdown").stdout
    for command in ("runs --json", "runs --format csv", "show b --explain", "compare b b --segments"):
        assert evalbook(f"{command} --markdown").exit_code == 2
    for command in ("runs --json", "show b --explain"):
        assert "--format" not in evalbook(f"{command} --markdown").output
