"""Results in plain words."""

from collections.abc import Callable, Sequence

from evalbook.domain.comparison import DataScope, MetricDifference, PairedTest, RunSet, Side
from evalbook.domain.run import Scores
from evalbook.errors import listed, quoted
from evalbook.metrics.registry import BUILT_IN, Metric
from evalbook.wording import apart, counted, number, p_value, percent

_COMPARATIVES = {"lower": "lower", "higher": "higher", "nearer zero": "smaller", "nearer nominal": "truer"}


def names_of(a: Side, b: Side) -> tuple[str, str]:
    """The shortest names that tell the two apart."""
    if isinstance(a, RunSet) or isinstance(b, RunSet):
        return name_of(a), name_of(b)
    if a.name != b.name:
        return a.name, b.name
    if a.project != b.project:
        return f"{a.reference} in {a.project}", f"{b.reference} in {b.project}"
    return a.reference, b.reference


def name_of(side: Side) -> str:
    return f"{side.where} ({counted(len(side.runs), 'run')})" if isinstance(side, RunSet) else side.reference


def rests_on(scope: DataScope, where: str | None = None, sum_by: Sequence[str] = ()) -> str:
    """The sentences that name the data behind a verdict, or empty text if there is nothing to name."""
    labels = {"dataset": scope.dataset, "split": scope.split}
    parts = [f"{label} {quoted(value)}" for label, value in labels.items() if value]
    if sum_by:
        parts.append(f"the totals by {' and '.join(sum_by)}")
    if where:
        parts.append(f"the rows where {where}")
    said = [f"This is on {', '.join(parts)}."] if parts else []
    if scope.pending:
        said.append(
            f"The actuals of {counted(scope.pending, 'more total' if sum_by else 'more row')} are pending."
        )
    return " ".join(said)


def summary(name_a: str, name_b: str, test: PairedTest, metric: Metric) -> str:
    """The verdict of a comparison in a sentence or two."""
    found = test.metrics[test.metric]
    if test.verdict == "tie":
        return f"{name_a} and {name_b} make the same predictions."
    if found.better is None:
        return f"{metric.label} is undefined, because {test.undefined[metric.name]}. Choose another metric."
    if found.better == "tie":
        return f"{name_a} and {name_b} do equally well on {metric.label} ({number(found.a)})."
    leader, other = (name_a, name_b) if found.better == "a" else (name_b, name_a)
    lead = f"the {_COMPARATIVES[metric.better]} {_against(metric, found)}"
    # RMSE decides by default, but many readers think in MAE, so it is named where it matters.
    mae = test.metrics.get("mae") if metric.name == "rmse" else None
    mae_is_clear = mae is not None and mae.is_significant(test.confidence)
    if test.verdict != "inconclusive":
        chance = p_value(found.p_value)
        chance = chance.replace("<", "< ") if "<" in chance else f"= {chance}"
        sentence = f"{leader} is better than {other}: it has {lead}, beyond chance (p {chance})."
    elif metric.quantile == 1 and found.p_value is None:
        sentence = f"{leader} has {lead}, but a maximum cannot be tested."
    else:
        if mae and mae.better == found.better and not mae_is_clear and "mse" in test.metrics:
            both = (_against(BUILT_IN[name], test.metrics[name]) for name in ("mae", "mse"))
            lead = f"the lower {' and '.join(both)}"
        sentence = f"{leader} has {lead}, but {counted(test.n, 'pair')} cannot rule out chance."
        if found.luck > 0.5:
            sentence = f"{leader} has {lead}, but the luck of training may explain that."
    if mae and mae_is_clear and mae.better != test.verdict:
        owner = name_a if mae.better == "a" else name_b
        sentence += f" The lower {_against(BUILT_IN['mae'], mae)} of {owner} is beyond chance."
    return sentence


def differing_columns(test: PairedTest) -> str:
    if not test.differing_columns:
        return ""
    names = listed(test.differing_columns)
    return f"The runs also differ in {names}, which {test.metric} reads beside their predictions."


def _against(metric: Metric, found: MetricDifference) -> str:
    better_first = (found.a, found.b) if found.better == "a" else (found.b, found.a)
    return f"{metric.label} ({' against '.join(apart(*better_first))})"


def readings(scores: Scores, unit: str | None) -> dict[str, str]:
    """What each metric's value says about the model."""
    mae = scores.metrics.get("mae")

    def amount(value: float) -> str:
        return f"{number(value)} {unit}" if unit else number(value)

    def mean_error(value: float) -> str:
        if not mae:
            return "every prediction is exact"
        if abs(value) < 1e-9 * mae:
            return "a mean error of 0 here means that the errors cancel, not that there are none"
        return f"predicts {amount(abs(value))} too {'high' if value > 0 else 'low'} on average"

    def r2(value: float) -> str:
        if value < 0:
            return "does worse than always predicting the mean"
        return f"explains {percent(value)} of the variance"

    forms: dict[str, Callable[[float], str]] = {
        "mae": lambda v: f"off by {amount(v)} on average",
        "mse": lambda v: f"the average squared error is {number(v)}" + (f" ({unit})²" if unit else ""),
        "rmse": lambda v: f"typically off by {amount(v)}, with large errors counting for more",
        "r2": r2,
        "mean_error": mean_error,
        "median_ae": lambda v: f"half of the predictions are within {amount(v)}",
        "max_ae": lambda v: f"the worst is off by {amount(v)}",
        "mape": lambda v: f"off by {percent(v)} of the actual on average",
        "wape": lambda v: f"the errors add up to {percent(v)} of the actuals",
        "mase": lambda v: f"the errors are {number(v)} times those of the naive forecast in sample",
        "wis": lambda v: f"the quantiles are off by {amount(v)}, counting both width and misses",
        "coverage": lambda v: f"the interval holds {percent(v)} of the actuals",
    }
    found = {}
    for name, form in forms.items():
        if name in scores.metrics:
            value = scores.metrics[name]
            found[name] = f"undefined, because {scores.undefined[name]}" if value is None else form(value)
    return found
