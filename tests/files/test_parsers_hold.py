"""Property tests of the `where` language and the file readers."""

import csv
import io
from datetime import date
from itertools import product

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalbook.errors import Problem
from evalbook.expressions import grammar, literals
from evalbook.expressions.tree import Condition
from evalbook.formats import files
from evalbook.formats.sheet import ReadOptions
from evalbook.ingest import keys
from evalbook.ingest.table import prepare
from tests.files.test_files import SAME
from tests.support.api import parquet

text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
FIELDS = [
    "mae",
    "name",
    "step",
    "params.x",
    "tags.t",
    "created_at",
    "unit",
    "x",
    "t",
    "day",
    "flag",
    "none",
    "error",
]
LITERALS = rf"1 -0.5 1e300 {2**63} 'a' '%\_' true 2026-01-01 '9999-12-31T23:00-05:00'".split()
FORMS = ["{} = {}", "{} != {}", "{} < {}", "not {} >= {}", "{} in ({}, {})", "{} not ilike {}", "{} is null"]
WORDS = [*"()=<>,'`\"%\\.-\0", *FIELDS, *LITERALS, "null", "1e999", "9" * 30, "'0001-01-01T00:00+05:00'"]
WORDS += [" and ", " or ", "not ", " in ", " like ", " is "]
soup = st.lists(st.sampled_from(WORDS) | text, max_size=8).map("".join)
tests = st.builds(str.format, *map(st.sampled_from, (FORMS, FIELDS, LITERALS, LITERALS)))


def test_no_where_breaks_the_server(api):
    pairs = {"x": [1], "t": ["a"], "day": ["2026-01-01"], "flag": [True], "none": [None]}
    api.table("run", {"actual": [1], "predicted": [2], **pairs}, params={"x": 1}, tags={"t": "a"})

    def check(expression):
        for path in ("runs", "runs/run/metrics"):
            status = api.http.get(f"/api/v1/{path}", query_string={"where": expression}).status_code
            assert status in (200, 422), expression

    for form, field, literal in product(FORMS, FIELDS, LITERALS):
        check(form.format(field, literal, 1))
    given(soup | tests | st.lists(tests, max_size=3).map(" or ".join))(check)()


@given(
    text.filter(bool),
    text | st.integers(-(2**62), 2**62) | st.floats(allow_nan=False, allow_infinity=False) | st.booleans(),
)
def test_a_written_condition_parses_to_itself(field, value):
    assert grammar.parse(f"{literals.write_field(field)} = {literals.write_value(value)}") == Condition(
        field, "in", (value,)
    )


def test_like_means_the_same_on_runs_and_on_pairs(api):
    names = ["a", "A", "ab", "a_", "a%", "a\\", "é", "É", "a.b"]
    for name in names:
        api.log(name)
    api.table("all", {"name": names, "actual": [0] * 9, "predicted": [0] * 9}, project="pairs")

    @given(
        st.lists(st.sampled_from([*"aAbé%_.", "\\%", "\\_", "\\\\"]), max_size=3),
        st.sampled_from(["like", "not ilike"]),
    )
    def check(parts, keyword):
        test = f"name {keyword} '{''.join(parts)}'"
        on_pairs = api.get("/runs/all/pairs", where=test, project="pairs")["pairs"]
        assert api.names(where=test, sort="created_at") == [row["name"] for row in on_pairs]

    check()


def read(content):
    return prepare(files.read(content, None, ReadOptions()), ReadOptions()).frame


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.lists(st.tuples(st.text('ab,;"\n\t ', max_size=6), finite, finite), min_size=1, max_size=5),
    st.sampled_from(",\t|"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, line_end):
    rows = [(f"<{label}>", *pair) for label, *pair in rows]
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator=line_end).writerows(
        [("label", "actual", "predicted"), *rows]
    )
    assert read(file.getvalue().encode()).rows() == rows


FRAME = pl.DataFrame(
    {"id": ["a", "b"], "day": [date(2026, 1, 1), None], "actual": [1.0, 2], "predicted": [2, 3]}
)
SAMPLES = {
    name: SAME[name]
    for name in ("clean", "german", "quoted", "utf-16", "us dates", "json lines", "gzip", "xlsx")
}
SAMPLES |= {
    "parquet": parquet(FRAME),
    "arrow": FRAME.write_ipc(None).getvalue(),
    "stream": FRAME.write_ipc_stream(None, compression="lz4").getvalue(),
}


@pytest.mark.parametrize("sample", SAMPLES)
@given(st.data())
def test_a_damaged_file_is_read_or_refused(sample, data):
    content = bytearray(SAMPLES[sample].encode() if isinstance(SAMPLES[sample], str) else SAMPLES[sample])
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(content) - 1))
        patch = data.draw(
            st.binary(min_size=1, max_size=2) | st.sampled_from([b'"', b",", b";", b"\n", b"\r", b"\xff"])
        )
        content[at : at + data.draw(st.sampled_from([len(patch), 0]))] = patch
    try:
        outcome = read(bytes(content)).width >= 2
    except Problem as problem:
        outcome = problem.status < 500
    assert outcome


@given(st.lists(text, min_size=1, max_size=20, unique_by=lambda each: each.removesuffix(".0")), text)
def test_a_text_ids_key_is_its_own_whatever_its_neighbours(ids, neighbour):
    alone = keys.row_keys([pl.Series(ids)])
    assert len(set(alone)) == len(ids)
    assert list(keys.row_keys([pl.Series([neighbour * 3, *ids])])[1:]) == list(alone)
