"""Results in plain words."""

from collections.abc import Callable

from evalbook.scoring import metrics
from evalbook.services.scope import Document
from evalbook.store.runs import RunRecord
from evalbook.wording import apart, counted, number, p_value, percent

_COMPARATIVES = {"lower": "lower", "higher": "higher", "nearer zero": "smaller", "nearer nominal": "truer"}


def names_of(a: RunRecord, b: RunRecord) -> tuple[str, str]:
    if a.name != b.name:
        return a.name, b.name
    if a.project != b.project:
        return f"{a.reference} in {a.project}", f"{b.reference} in {b.project}"
    return a.reference, b.reference


def summary(name_a: str, name_b: str, result: Document) -> str:
    names = {"a": name_a, "b": name_b}
    metric, entries = metrics.find(result["metric"]), result["metrics"]
    entry = entries[metric.name]
    if result["verdict"] == "tie":
        return f"{name_a} and {name_b} make the same predictions."
    if entry["better"] is None:
        return (
            f"{metric.label} is undefined, because {result['undefined'][metric.name]}. Choose another metric."
        )
    if entry["better"] == "tie":
        return f"{name_a} and {name_b} do equally well on {metric.label} ({number(entry['a'])})."
    leader, other = names[entry["better"]], names["b" if entry["better"] == "a" else "a"]
    lead = f"the {_COMPARATIVES[metric.better]} {_against(metric.name, entries)}"
    if result["verdict"] != "inconclusive":
        chance = p_value(entry["p_value"])
        chance = chance.replace("<", "< ") if "<" in chance else f"= {chance}"
        sentence = f"{leader} is better than {other}: it has {lead}, beyond chance (p {chance})."
    elif metric.quantile == 1 and entry["p_value"] is None:
        sentence = f"{leader} has {lead}, but a maximum cannot be tested."
    else:
        mae = entries.get("mae", {})
        if (
            metric.name == "rmse"
            and "mse" in entries
            and mae.get("better") == entry["better"]
            and not _clear(mae, result)
        ):
            lead = f"the lower {_against('mae', entries)} and {_against('mse', entries)}"
        sentence = f"{leader} has {lead}, but {counted(result['n'], 'pair')} cannot rule out chance."
    mae = entries.get("mae") if metric.name == "rmse" else None
    if mae and _clear(mae, result) and mae["better"] != result["verdict"]:
        sentence += f" The lower {_against('mae', entries)} of {names[mae['better']]} is beyond chance."
    return sentence


def _clear(entry: Document, result: Document) -> bool:
    return entry["p_value"] is not None and entry["p_value"] < 1 - result["confidence"]


def _against(name: str, entries: Document) -> str:
    entry = entries[name]
    ordered = (entry["a"], entry["b"]) if entry["better"] == "a" else (entry["b"], entry["a"])
    return f"{metrics.find(name).label} ({' against '.join(apart(*ordered))})"


def readings(scores: Document, unit: str | None) -> dict[str, str]:
    """What each metric's value says about the model."""
    values = scores["metrics"]

    def amount(value: float) -> str:
        return f"{number(value)} {unit}" if unit else number(value)

    def mean_error(value: float) -> str:
        if not values["mae"]:
            return "every prediction is exact"
        if abs(value) < 1e-9 * values["mae"]:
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
        "coverage": lambda v: f"the interval holds {percent(v)} of the actuals",
    }
    return {
        name: f"undefined, because {scores['undefined'][name]}"
        if values[name] is None
        else form(values[name])
        for name, form in forms.items()
        if name in values
    }
