"""Formulas against the built-in metrics, against NumPy and against the cookbook's sources."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from scipy.special import huber
from sklearn.metrics import mean_tweedie_deviance

from evalbook.domain.questions import CompareQuestion, MetricsQuestion
from evalbook.errors import Invalid, Problem, TooLarge
from evalbook.expressions import grammar
from evalbook.expressions.literals import write_filter
from evalbook.metrics import registry
from evalbook.metrics.formulas import define
from evalbook.pair_queries.columns import FrameColumns
from evalbook.pair_queries.selection import matching
from evalbook.protocol.roles import Roles
from evalbook.services.compare.paired_test import PairedRuns
from evalbook.services.inspect import scores
from evalbook.services.inspect.scores import stored_scores


def frame(size=300, seed=0):
    rng = np.random.default_rng(size)
    actual = rng.gamma(4, 10, size) + 1
    columns = {"actual": actual, "x": rng.normal(size=size), "s": rng.uniform(1, 9, size)}
    columns |= {
        "w": rng.uniform(1, 3, size),
        "g": np.arange(size) % 30,
        "city": rng.choice(["Oslo", "Lyon"], size),
    }
    return pl.DataFrame(columns | {"predicted": actual * np.random.default_rng(seed).lognormal(0, 0.3, size)})


def run(rows, **roles):
    return FrameColumns("m", Roles("actual", "predicted", **roles), rows)


def with_mine(formula, better="lower"):
    return registry.BUILT_IN.including([define("mine", formula, better)])


def scored(formula, rows=None):
    scores = stored_scores(run(frame() if rows is None else pl.DataFrame(rows)), with_mine(formula)).scores
    return scores.metrics["mine"], scores.undefined.get("mine")


BUILT_IN = {
    "mae": "mean(abs(predicted - actual))",
    "mse": "mean(error * error)",
    "rmse": "sqrt(mean(error^2))",
    "r2": "1 - mean(error^2) / (mean(actual^2) - mean(actual)^2)",
    "explained_variance": "1 - (mean(error^2) - mean(error)^2) / (mean(actual^2) - mean(actual)^2)",
    "mean_error": "mean(error)",
    "median_ae": "median(abs_error)",
    "p90_ae": "percentile(abs_error, 0.9)",
    "max_ae": "percentile(abs_error, 1)",
    "mape": "mean(abs_error / abs(actual))",
    "smape": "mean(2 * abs_error / (abs(actual) + abs(predicted)))",
    "wape": "mean(abs_error) / mean(abs(actual))",
    "msle": "mean((log1p(predicted) - log1p(actual))^2)",
    "rmsle": "mean((log(1 + predicted) - log(1 + actual))^2)^0.5",
    "mase": "mean(abs_error / s)",
    "rmsse": "sqrt(mean(error^2 / s))",
    "poisson_deviance": "2 * mean(actual * log(actual / predicted) + error)",
    "gamma_deviance": "mean(2 * (log(predicted / actual) + actual / predicted - 1))",
    "pearson_r": "(mean(actual * predicted) - mean(actual) * mean(predicted))"
    " / sqrt((mean(actual^2) - mean(actual)^2) * (mean(predicted^2) - mean(predicted)^2))",
}


@pytest.mark.parametrize(
    ("size", "roles"), [(300, {}), (20_000, {}), (300, {"weight": "w"}), (300, {"group": "g"})]
)
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_metric_is_the_same_when_a_user_defines_it(name, size, roles):
    a, b = (run(frame(size, seed), scale="s", squared_scale="s", **roles) for seed in (1, 2))
    both = [name, "mine"]
    catalogue = with_mine(BUILT_IN[name], registry.BUILT_IN[name].better)
    alone = scores.evaluate([[a]], MetricsQuestion(both), catalogue)
    tested = PairedRuns(a, b, CompareQuestion(both, metric=name), catalogue).test()
    theirs, mine = map(tested.metrics.get, both)
    assert alone.metrics["mine"] == approx(alone.metrics[name], rel=1e-9)
    if name == "max_ae":
        assert (alone.intervals["mine"], mine.p_value) == (None, None)
        return
    if name in ("smape", "mase", "pearson_r", "poisson_deviance", "gamma_deviance"):
        # The formula does not show their bounds, so its interval is of the same width on another scale.
        assert np.ptp(alone.intervals["mine"]) == approx(np.ptp(alone.intervals[name]), rel=0.05)
    else:
        assert alone.intervals["mine"] == approx(alone.intervals[name], rel=1e-7)
    # These two centre their terms, so the point midway between two runs is not quite the same one.
    close = 0.02 if name in ("pearson_r", "explained_variance") else 1e-6
    assert mine.p_value == approx(theirs.p_value, rel=close)
    assert mine.interval == approx(theirs.interval, rel=close)


@pytest.mark.parametrize("size", [300, 20_000])
def test_arithmetic_on_a_percentile_keeps_its_uncertainty(size):
    catalogue = with_mine("abs(-2 * median(abs_error))")
    found = scores.evaluate([[run(frame(size))]], MetricsQuestion(["median_ae", "mine"]), catalogue)
    assert found.intervals["mine"] == approx([2 * end for end in found.intervals["median_ae"]])
    catalogue = with_mine("2 * percentile(abs_error, 0.9999)")
    found = scores.evaluate([[run(frame(size))]], MetricsQuestion(["mine"]), catalogue)
    assert (found.metrics["mine"] > 0, found.intervals["mine"]) == (True, None)


def test_the_cookbook():
    page = (Path(__file__).parents[2] / "docs/formulas.md").read_text().partition("## Cookbook")[2]
    actual, predicted = frame()["actual"].to_numpy(), frame()["predicted"].to_numpy()
    error = predicted - actual
    expected = [
        np.maximum(-3 * error, error).mean(),
        (np.abs(error) <= 0.1 * actual).mean(),
        huber(2, error).mean(),
        mean_tweedie_deviance(actual, predicted, power=1.5),
        np.mean((np.expm1(predicted) - np.expm1(actual)) ** 2) ** 0.5,
    ]
    assert [scored(formula)[0] for formula in re.findall(r"\| `(.*)` \|", page)] == approx(expected)


ROWS = {
    "actual": [0.0, 2, -4],
    "predicted": [1.0, 3, -2],
    "price": [1, None, 3],
    "city": ["Oslo", "Lyon", "Oslo"],
}


@pytest.mark.parametrize(
    ("formula", "value", "reason"),
    [
        ("mean(abs_error / actual)", None, "divides by 0"),
        ("mean(min(abs_error / actual, 1))", None, "divides by 0"),
        ("median(log(predicted))", None, "log"),
        ("1 + median(sqrt(predicted))", None, "root"),
        ("mean(error) / mean(error - error)", None, "divides by 0"),
        ("mean(cost * error)", None, "no column 'cost'"),
        ("mean(price > 1)", None, "'price' is missing"),
        ("mean(city * error)", None, "another kind"),
        ("mean(if(actual = 0, 0, 1 / actual) + log(predicted))", None, "log"),
        ("mean(if(actual = 0, 0, abs_error / abs(actual)))", 1 / 3, None),
        ("mean(if(price is null, 0, price * abs_error))", 7 / 3, None),
        ("mean((city = 'Oslo') * abs_error) / mean(city in ('Oslo', 'Rome'))", 1.5, None),
        ("mean(price > 0 or actual > 0) + mean(2) - -2^2", 7, None),
    ],
)
def test_what_is_undefined_says_why(formula, value, reason):
    found, why = scored(formula, ROWS)
    assert found == approx(value)
    assert reason in why if reason else why is None


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("abs_error", "character 1, the formula uses 'abs_error' of one row"),
        ("mean(abs(error)", "ends too early"),
        ("mean(error ** 2)", "character 13"),
        ("mean(sqr(error))", "character 6: there is no function 'sqr'. Did you mean sqrt?"),
        ("mean(error - mean(error))", "character 14"),
        ("percentile(abs_error, 90)", "at most 1"),
        ("max(abs_error)", "percentile(abs_error, 1)"),
        ("mean('a' + 1)", "character 6"),
        ("1 + 2", "takes no mean"),
        ("__import__('os')", "no function"),
    ],
)
def test_a_bad_formula_gets_its_position_and_a_fix(formula, words):
    with pytest.raises(Invalid, match=re.escape(words)):
        define("mine", formula)


@pytest.mark.parametrize(
    "inner", ["x+" * 1500 + "x", "-" * 3000 + "x", "(" * 1500 + "x", "not " * 900 + "x"], ids=len
)
def test_a_huge_formula_is_refused(inner):
    with pytest.raises(TooLarge):
        define("mine", f"mean({inner})")


def test_where_takes_the_same_expressions(lite):
    lite.table("m", ROWS)
    for where, n in (
        ("abs_error <= 0.5 * abs(actual)", 2),
        ("not price * 2 > actual", 0),
        ("predicted > actual", 3),
    ):
        assert lite.get("/runs/m/metrics", where=where)["n"] == n
    for where in ("abs_error", "mean(error) > 1", "1 > 0", "city = Oslo", "city + 1 > 2"):
        lite.get("/runs/m/metrics", where=where, expect=422)
    lite.get("/runs", where="mae < 2 * rmse", expect=422)


# Each is a formula's text, and the same in NumPy. The functions are kept where they are defined.
LEAVES = [(name, name) for name in ("actual", "predicted", "error", "abs_error", "x", "2", "0.5")]
UNARY = [
    ("abs({})", "np.abs({})"),
    ("(-{})", "(-{})"),
    ("sqrt(abs({}))", "np.sqrt(np.abs({}))"),
    ("log1p(({})^2)", "np.log1p(({})**2)"),
    ("exp(min({}, 3))", "np.exp(np.minimum({}, 3))"),
    ("(not {})", "(1.0 * ({} == 0))"),
]
BINARY = [
    *((f"({{}} {sign} {{}})",) * 2 for sign in "+-*"),
    ("({} / (1 + abs({})))", "({} / (1 + np.abs({})))"),
    ("max({}, {})", "np.maximum({}, {})"),
    ("({} <= {})", "(1.0 * ({} <= {}))"),
    ("({} and {})", "(1.0 * np.logical_and({}, {}))"),
    ("if(x > 0, {}, {})", "np.where(x > 0, {}, {})"),
]


def filled(parts):
    forms, *arguments = parts
    return tuple(form.format(*(each[side] for each in arguments)) for side, form in enumerate(forms))


EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.tuples(st.sampled_from(UNARY), inner) | st.tuples(st.sampled_from(BINARY), inner, inner)
    ).map(filled),
    max_leaves=5,
)


@given(EXPRESSIONS, EXPRESSIONS)
def test_random_formulas_agree_with_numpy(first, second):
    names = {name: frame()[name].to_numpy() for name in ("actual", "predicted", "x")} | {"np": np}
    names["error"] = names["predicted"] - names["actual"]
    names["abs_error"] = np.abs(names["error"])
    values = [np.broadcast_to(eval(code, names), 300) for _, code in (first, second)]
    with suppress(TooLarge):
        expected = values[0].mean() - np.percentile(values[1], 75)
        assert scored(f"mean({first[0]}) - percentile({second[0]}, 0.75)")[0] == approx(
            expected, rel=1e-7, abs=1e-7
        )
        where = f"{first[0]} + 0 * x > {second[0]}"
        assert list(matching(run(frame()), where).rows[:]) == list(np.flatnonzero(values[0] > values[1]))
        assert grammar.parse(write_filter(grammar.parse(where))) == grammar.parse(where)


WORDS = (
    "( ( ) ) , + - * / ^ < = != and or not in like is null mean( median( percentile( if( min( log( abs( error"
)
WORDS += (
    " actual price city nope true 0 1 -1 0.9 1e308 1e999 'a' \"b\" `c` 2026-01-01 99999999999999999999999"
)
NOISE = st.lists(st.sampled_from(WORDS.split()), max_size=8).map(" ".join)
ATOM = st.sampled_from(WORDS.split()[25:])
NEARLY_RIGHT = st.recursive(
    ATOM,
    lambda inner: st.tuples(
        st.sampled_from(
            [
                *(f"({{}} {sign} {{}})" for sign in ("+", "/", "^", "<", "=", "and", "or")),
                "if({}, {}, 1)",
                "not {}",
                "log({})",
                "{} in ({})",
            ]
        ),
        inner,
        inner,
    ).map(lambda parts: parts[0].format(*parts[1:])),
    max_leaves=4,
)


@given(
    NOISE | NEARLY_RIGHT | st.text(max_size=20),
    st.sampled_from(
        ["{}", "mean({})", "median({})", "{} * mean(error)", "1 / percentile({}, 1)", "percentile(error, {})"]
    ),
)
def test_any_text_is_scored_or_refused_with_a_message(text, form):
    rows = run(pl.DataFrame(ROWS))
    with suppress(Problem):
        catalogue = with_mine(form.format(text))
        found = PairedRuns(rows, rows, CompareQuestion(["mine"], metric="mine"), catalogue).test()
        assert (found.metrics["mine"].a is None) == ("mine" in found.undefined)
        scores.evaluate([[rows]], MetricsQuestion(["mine"]), catalogue)
    with suppress(Problem):
        passed = matching(rows, text)
        assert passed is None or len(passed) <= 3


def test_equal_predictions_are_no_tie_if_the_formula_reads_columns_that_differ(lite):
    lite.call("PUT", "/metrics/cost", {"formula": "mean(price * abs_error)", "better": "lower"})
    actual = np.arange(40.0)
    for name, factor in (("a", 1), ("b", 2), ("same", 1)):
        lite.table(name, {"actual": actual, "predicted": actual + 1, "price": factor * (1 + actual % 3)})
    found = lite.compare(metric="cost")
    assert (found["verdict"], lite.compare("a", "same", metric="cost")["verdict"]) == ("a", "tie")
    assert "differ in 'price'" in found["summary"]
    rules = [{"metric": "cost", "max_worsening": 0.02}]
    gate = lite.call("POST", "/gate", {"candidate": "b", "baseline": "a", "rules": rules})
    assert (gate["outcome"], len(gate["notes"])) == ("fail", 1)
