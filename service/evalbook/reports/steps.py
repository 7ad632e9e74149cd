"""The working as steps that a reader can follow with a calculator."""

from collections.abc import Mapping

from evalbook.domain.evaluation import Step, Working
from evalbook.wording import number

_DIGITS = 6


def steps_of(working: Working, readings: Mapping[str, str]) -> list[Step]:
    values = working.sums | working.metrics
    shown = {name: number(value, _DIGITS) for name, value in values.items()}
    weight, size = ("weight × ", "total weight") if working.weighted else ("", "n")

    def step(name: str, title: str, formula: str, sums: str, reading: str | None = None) -> Step:
        return Step(name, title, formula, sums, values.get(name), reading or readings[name])

    def per_row(name: str) -> str:
        return f"{shown[name]} / {shown['total_weight']}"

    return [
        step(
            "error",
            "Errors",
            "predicted − actual",
            ", ".join(_cells(working, "error", weighted=False)),
            "a positive error is a prediction that is too high",
        ),
        step(
            "sum_abs_error",
            "Sum of absolute errors",
            f"Σ {weight}|error|",
            " + ".join(_cells(working, "abs_error", working.weighted)),
            "without their signs, errors cannot cancel",
        ),
        step("mae", "MAE", f"sum of absolute errors / {size}", per_row("sum_abs_error")),
        step(
            "ssr",
            "Sum of squared errors (SSR)",
            f"Σ {weight}error²",
            " + ".join(_cells(working, "squared_error", working.weighted)),
            "squaring makes large errors count for more",
        ),
        step("mse", "MSE", f"SSR / {size}", per_row("ssr")),
        step("rmse", "RMSE", "√MSE", f"√{shown['mse']}"),
        step(
            "mean_actual",
            "Mean actual",
            f"Σ {weight}actual / {size}",
            per_row("sum_actual"),
            "what a model that knows nothing would predict",
        ),
        step(
            "sst",
            "Total sum of squares (SST)",
            f"Σ {weight}(actual − mean actual)²",
            shown["sst"],
            "the squared errors of always predicting the mean",
        ),
        step("r2", "R²", "1 − SSR / SST", f"1 − {shown['ssr']} / {shown['sst']}"),
        step("mean_error", "Mean error", f"Σ {weight}error / {size}", per_row("sum_error")),
    ]


def _cells(working: Working, column: str, weighted: bool) -> list[str]:
    cells = []
    for row in working.rows:
        factor = f"{number(row['weight'], _DIGITS)} × " if weighted else ""
        cells.append(factor + number(row[column], _DIGITS))
    return [*cells, "…"] if working.n > len(cells) else cells
