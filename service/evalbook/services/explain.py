"""The working, from errors to sums to MAE, MSE, RMSE and R²."""

import numpy as np

from evalbook.analysis import slicing
from evalbook.scoring import metrics, terms
from evalbook.scoring.partition import Partition
from evalbook.scoring.scorer import Scorer
from evalbook.services import cache, references, sentences
from evalbook.services.columns import Columns
from evalbook.services.documents import finite
from evalbook.services.scope import Document, Scope
from evalbook.services.scores import scores_document
from evalbook.services.study import matching
from evalbook.wording import number

_SHOWN_ROWS = 10
_SUMS = {
    "sum_error": terms.error,
    "sum_abs_error": terms.abs_error,
    "ssr": terms.squared_error,
    "sum_actual": terms.actual,
    "sst": terms.square(terms.centred(terms.actual)),
}


def explain(scope: Scope, reference: str, where: str | None = None) -> Document:
    run = references.finished(scope, reference)
    working: Document = cache.cached(
        scope.database, [run], ["explain", where], lambda: _work(Columns(scope.database, run), where)
    )
    unit = run.labels["unit"]
    readings = sentences.readings(working, unit)
    return working | {"unit": unit, "readings": readings, "steps": _steps(working, readings)}


def _work(columns: Columns, where: str | None) -> Document:
    rows = matching(columns, where)
    output = None
    if columns.roles.output:
        # Sums over several outputs would mix their units, so the working is that of the first.
        levels = slicing.by_value(columns.series(columns.roles.output))
        rows = np.arange(columns.n) if rows is None else rows
        first = int(levels.grouping.codes[rows].min(initial=levels.grouping.count - 1))
        rows, output = rows[levels.grouping.codes[rows] == first], levels.label(first)
    pairs = columns.pairs()
    scorer = Scorer(pairs, Partition(columns.n, pairs.weight, rows=rows))
    sums = dict.fromkeys([*_SUMS, "total_weight"], 0.0)
    shown = np.arange(min(columns.n, _SHOWN_ROWS)) if rows is None else rows[:_SHOWN_ROWS]
    with np.errstate(all="ignore"):
        for block in scorer.blocks():
            weight = np.ones(len(block(terms.actual))) if pairs.weight is None else block.take(pairs.weight)
            sums["total_weight"] += weight.sum()
            for name, term in _SUMS.items():
                sums[name] += (block(term) * weight).sum()
        sums["mean_actual"] = np.float64(sums["sum_actual"]) / sums["total_weight"]
        errors = pairs.predicted[shown] - pairs.actual[shown]
        table = {"actual": pairs.actual[shown], "predicted": pairs.predicted[shown], "error": errors}
        table |= {"residual": 0 - errors, "abs_error": np.abs(errors), "squared_error": errors**2}
    if pairs.weight is not None:
        table["weight"] = pairs.weight[shown]
    return {
        "n": columns.n if rows is None else len(rows),
        "weighted": pairs.weight is not None,
        "output": output,
        **{name: finite(total) for name, total in sums.items()},
        **scores_document(scorer.score(metrics.available(quantiles=bool(pairs.quantiles), stored_only=True))),
        "rows": [{name: finite(column[row]) for name, column in table.items()} for row in range(len(shown))],
    }


def _steps(working: Document, readings: dict[str, str]) -> list[Document]:
    known = working | working["metrics"]
    shown = {name: number(value, 6) for name, value in known.items() if value is None or type(value) is float}
    w, size = ("weight × ", "total weight") if working["weighted"] else ("", "n")

    def listing(column: str, joint: str) -> str:
        cells = [
            (f"{number(row['weight'], 6)} × " if working["weighted"] and joint == " + " else "")
            + number(row[column], 6)
            for row in working["rows"]
        ]
        return joint.join(cells + ["…"] * (working["n"] > len(cells)))

    def per_row(name: str) -> str:
        return f"{shown[name]} / {shown['total_weight']}"

    steps = [
        (
            "error",
            "Errors",
            "predicted − actual",
            listing("error", ", "),
            "a positive error is a prediction that is too high",
        ),
        (
            "sum_abs_error",
            "Sum of absolute errors",
            f"Σ {w}|error|",
            listing("abs_error", " + "),
            "without their signs, errors cannot cancel",
        ),
        ("mae", "MAE", f"sum of absolute errors / {size}", per_row("sum_abs_error"), None),
        (
            "ssr",
            "Sum of squared errors (SSR)",
            f"Σ {w}error²",
            listing("squared_error", " + "),
            "squaring makes large errors count for more",
        ),
        ("mse", "MSE", f"SSR / {size}", per_row("ssr"), None),
        ("rmse", "RMSE", "√MSE", f"√{shown['mse']}", None),
        (
            "mean_actual",
            "Mean actual",
            f"Σ {w}actual / {size}",
            per_row("sum_actual"),
            "what a model that knows nothing would predict",
        ),
        (
            "sst",
            "Total sum of squares (SST)",
            f"Σ {w}(actual − mean actual)²",
            shown["sst"],
            "the squared errors of always predicting the mean",
        ),
        ("r2", "R²", "1 − SSR / SST", f"1 − {shown['ssr']} / {shown['sst']}", None),
        ("mean_error", "Mean error", f"Σ {w}error / {size}", per_row("sum_error"), None),
    ]
    return [
        {
            "name": name,
            "title": title,
            "formula": formula,
            "working": sums,
            "value": known.get(name),
            "reading": reading or readings[name],
        }
        for name, title, formula, sums, reading in steps
    ]
