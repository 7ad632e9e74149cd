"""The registry. One definition of a metric serves runs, slices, comparisons and the catalogue."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from typing import Any, Literal

import numpy as np

from evalbook.errors import unknown
from evalbook.metrics import terms as t
from evalbook.metrics.pairs import Feature, Pairs
from evalbook.metrics.terms import Term


@dataclass(frozen=True)
class Undefined:
    """A reason for a metric to be undefined. It applies if `term` is 1 on any row, or on every row."""

    reason: str
    term: Term
    rows: Literal["any", "every"] = "any"


@dataclass(frozen=True)
class Requirement:
    """Columns that a metric cannot do without."""

    reason: str
    met: Callable[[Pairs], bool]


@dataclass(frozen=True, eq=False)
class Metric:
    """The definition of one metric: what to compute on each row, and how to make one number of it.

    Each of `terms` is averaged over the rows, and `combine` turns those means into the value. RMSE, for
    example, has the one term error² and combines with the square root.
    """

    name: str
    label: str
    formula: str
    terms: tuple[Term, ...]
    # It must accept complex arrays, which give its gradient. None keeps the mean of the one term.
    combine: Callable[..., Any] | None = None
    # If set, the metric is this quantile of its one term instead of a mean. 1 is the maximum.
    quantile: float | None = None
    unit: Literal["target", "target squared", "none"] = "none"
    better: Literal["lower", "higher", "nearer zero", "nearer nominal"] = "lower"
    bounds: tuple[float | None, float | None] = (0, None)
    undefined_if: tuple[Undefined, ...] = ()
    requires: Requirement | None = None
    stored: bool = False  # Computed when a run is logged, so it can be searched and sorted.
    of_quantiles: bool = False
    version: int = 1  # Raise it when the definition changes; cached values are then recomputed.
    particular: bool = False  # Shown unasked only for the runs that have what it needs.
    nominal: float | None = None  # The coverage that it should have, if not that of the outermost levels.
    mergeable: bool = True  # False if a term rests on all rows, as a rank does, so that sums do not add up.
    # The rest is for a project's own metrics.
    own: bool = False
    own_unit: str | None = None
    features: tuple[Feature, ...] = ()
    percentiles: tuple[tuple[Term, float], ...] = ()  # Those that some of `terms` stand for.
    uses: tuple["Metric", ...] = ()  # The metrics that its formula names.
    otherwise: str | None = None  # Why it is undefined, if none of `undefined_if` explains it.

    @property
    def is_scaled(self) -> bool:
        return t.scaled_error in self.terms or t.scaled_squared_error in self.terms

    def target(self, levels: Sequence[float]) -> float | None:
        """The ideal value, if it lies between the extremes."""
        if self.nominal is not None:
            return self.nominal
        if self.better == "nearer nominal" and levels:
            return levels[-1] - levels[0]
        return 0.0 if self.better == "nearer zero" else None

    def loss(self, value: Any, levels: Sequence[float] = ()) -> Any:
        """The value on a scale where lower is better."""
        target = self.target(levels)
        if target is not None:
            return abs(value - target)
        return -value if self.better == "higher" else value

    def higher_is_worse(self, value: float | None, levels: Sequence[float] = ()) -> bool:
        """With a target, that depends on the side of it that the value is on."""
        target = self.target(levels)
        return self.better != "higher" if target is None or value is None else value >= target


def _constant(name: str, term: Term) -> Undefined:
    same = t.flag(lambda block: block(term) == block.first(term))
    return Undefined(f"the {name} are all the same", same, "every")


def _one_minus_ratio(part: Any, whole: Any) -> Any:
    return 1 - part / whole


def _correlation(first: Term, second: Term) -> dict[str, Any]:
    return {
        "terms": (t.covariance(first, second), t.variance(first), t.variance(second)),
        "combine": lambda xy, xx, yy: xy / (np.sqrt(xx) * np.sqrt(yy)),
        "better": "higher",
        "bounds": (-1, 1),
        "undefined_if": (_FLAT_ACTUALS, _constant("predictions", t.predicted)),
    }


def _skill(part: Term, whole: Term) -> dict[str, Any]:
    return {
        "terms": (part, whole),
        "combine": _one_minus_ratio,
        "better": "higher",
        "bounds": (None, 1),
        "undefined_if": (_FLAT_ACTUALS,),
    }


def _error_quantile(level: float) -> dict[str, Any]:
    return {"terms": (t.abs_error,), "quantile": level, "unit": "target"}


def _ends(percent: int) -> tuple[float, float]:
    return (100 - percent) / 200, (100 + percent) / 200


@cache
def _coverage(percent: int) -> Metric:
    low, high = _ends(percent)
    return Metric(
        f"coverage_{percent}",
        f"{percent}% coverage",
        f"share of rows with quantile {low} ≤ actual ≤ quantile {high}",
        (t.covered_between(low, high),),
        better="nearer nominal",
        bounds=(0, 1),
        requires=Requirement(
            f"the run lacks quantile {low} or {high}", lambda pairs: {low, high} <= pairs.quantiles.keys()
        ),
        stored=True,
        of_quantiles=True,
        particular=True,
        nominal=percent / 100,
    )


def _are_central(pairs: Pairs) -> bool:
    levels = pairs.levels
    return len(levels) % 2 == 1 and all(map(math.isclose, levels, (1 - each for each in reversed(levels))))


_IS_ZERO = t.flag(lambda block: block(t.actual) == 0)
_FLAT_ACTUALS = _constant("actuals", t.actual)
_ALL_ZERO = Undefined("every actual is 0", _IS_ZERO, "every")
_NO_LOG = Undefined(
    "an actual or a prediction is -1 or less",
    t.flag(lambda block: (block(t.actual) <= -1) | (block(t.predicted) <= -1)),
)
_NOT_POSITIVE = Undefined("a prediction is 0 or less", t.flag(lambda block: block(t.predicted) <= 0))
_INTERVAL = Requirement("an interval needs two quantiles", lambda pairs: len(pairs.quantiles) > 1)
_CENTRAL = Requirement("the levels do not form central intervals around a median", _are_central)
_VARIANCE = t.variance(t.actual)

# fmt: off
_ALL = (
    Metric("mae", "MAE", "mean(|error|)", (t.abs_error,), unit="target", stored=True),
    Metric("mse", "MSE", "mean(error²)", (t.squared_error,), unit="target squared", stored=True),
    Metric("rmse", "RMSE", "√mse", (t.squared_error,), np.sqrt, unit="target", stored=True),
    Metric("r2", "R²", "1 - mse / var(actual)", **_skill(t.squared_error, _VARIANCE), stored=True),
    Metric("mean_error", "mean error", "mean(error)", (t.error,),
           unit="target", better="nearer zero", bounds=(None, None), stored=True),
    Metric("median_ae", "median AE", "median(|error|)", **_error_quantile(0.5), stored=True),
    Metric("max_ae", "max AE", "max(|error|)", **_error_quantile(1), stored=True),
    Metric("mape", "MAPE", "mean(|error| / |actual|)", (t.relative_error,),
           undefined_if=(Undefined("an actual is 0", _IS_ZERO),), stored=True),
    Metric("smape", "sMAPE", "mean(2 |error| / (|actual| + |predicted|)), where 0 / 0 is 0",
           (t.symmetric_error,), lambda mean: 2 * mean, bounds=(0, 2), stored=True),
    Metric("wape", "WAPE", "sum(|error|) / sum(|actual|)", (t.abs_error, t.abs_actual), np.divide,
           undefined_if=(_ALL_ZERO,), stored=True),
    Metric("rmsle", "RMSLE", "√msle", (t.squared_log_error,), np.sqrt, undefined_if=(_NO_LOG,), stored=True),
    Metric("explained_variance", "explained variance", "1 - var(error) / var(actual)",
           **_skill(t.variance(t.error), _VARIANCE), stored=True),
    Metric("pearson_r", "Pearson r", "corr(actual, predicted)",
           **_correlation(t.actual, t.predicted), stored=True),
    Metric("mase", "MASE", "mean(|error| / scale)", (t.scaled_error,),
           undefined_if=(Undefined("a scale is 0 or missing", t.flag(lambda block: ~(block(t.scale) > 0))),),
           requires=Requirement("the run has no scale column", lambda pairs: pairs.scale is not None),
           stored=True),
    Metric("rmsse", "RMSSE", "√mean(error² / squared_scale)", (t.scaled_squared_error,), np.sqrt,
           undefined_if=(Undefined("a squared scale is 0 or missing",
                     t.flag(lambda block: ~(block(t.squared_scale) > 0))),),
           requires=Requirement("the run has no squared_scale column",
                                lambda pairs: pairs.squared_scale is not None),
           stored=True, particular=True),
    Metric("msle", "MSLE", "mean((ln(1 + predicted) - ln(1 + actual))²)", (t.squared_log_error,),
           undefined_if=(_NO_LOG,)),
    Metric("p90_ae", "p90 AE", "90th percentile of |error|", **_error_quantile(0.9)),
    Metric("p99_ae", "p99 AE", "99th percentile of |error|", **_error_quantile(0.99)),
    Metric("spearman_r", "Spearman r", "corr(rank(actual), rank(predicted))",
           **_correlation(t.rank(t.actual), t.rank(t.predicted)), mergeable=False),
    Metric("d2_absolute", "D² (absolute)", "1 - mae / mean(|actual - median(actual)|)",
           **_skill(t.abs_error, t.from_median(t.actual)), mergeable=False),
    Metric("poisson_deviance", "Poisson deviance", "mean(2 (actual ln(actual / predicted) + error))",
           (t.poisson_deviance,), unit="target",
           undefined_if=(_NOT_POSITIVE,
                 Undefined("an actual is negative", t.flag(lambda block: block(t.actual) < 0)))),
    Metric("gamma_deviance", "gamma deviance",
           "mean(2 (ln(predicted / actual) + actual / predicted - 1))", (t.gamma_deviance,),
           undefined_if=(_NOT_POSITIVE,
                 Undefined("an actual is 0 or less", t.flag(lambda block: block(t.actual) <= 0)))),
    Metric("pinball", "pinball loss",
           "mean over levels q of mean(max(q (actual - forecast), (q - 1) (actual - forecast)))",
           (t.mean_pinball,), unit="target", stored=True, of_quantiles=True),
    # An interval's score times alpha / 2 is the sum of its ends' pinball losses (Bracher et al., 2021).
    Metric("wis", "weighted interval score", "2 pinball", (t.twice_mean_pinball,),
           unit="target", requires=_CENTRAL, stored=True, of_quantiles=True),
    Metric("coverage", "coverage", "share of rows with lowest ≤ actual ≤ highest quantile",
           (t.covered,), better="nearer nominal", bounds=(0, 1),
           requires=_INTERVAL, stored=True, of_quantiles=True),
    *map(_coverage, (80, 95)),
    Metric("interval_width", "interval width", "mean(highest - lowest quantile)", (t.width,),
           unit="target", bounds=(None, None), requires=_INTERVAL, stored=True, of_quantiles=True),
    Metric("wql", "weighted quantile loss", "2 pinball / mean(|actual|)",
           (t.mean_pinball, t.abs_actual), lambda loss, size: 2 * loss / size,
           undefined_if=(_ALL_ZERO,), of_quantiles=True),
    Metric("interval_score", "interval score",
           "mean(width + shortfall below the interval / lowest level + excess above / (1 - highest))",
           (t.interval_score,), unit="target", requires=_INTERVAL, of_quantiles=True),
    Metric("crossing_rate", "crossing rate", "share of rows whose quantiles are out of order",
           (t.crossed,), bounds=(0, 1), requires=_INTERVAL, of_quantiles=True),
)
# fmt: on


_COVERAGE = re.compile(r"coverage_([1-9][0-9]?)")


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or bool(_COVERAGE.fullmatch(name))


class Catalogue(dict[str, Metric]):
    """The metrics that a project has, by name: those built in, and then its `own`."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        super().__init__({metric.name: metric for metric in metrics})
        self.own = [metric for metric in metrics if metric.own]

    def including(self, own: Sequence[Metric]) -> "Catalogue":
        return Catalogue([*self.values(), *own]) if own else self

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or bool(_COVERAGE.fullmatch(str(name)))

    def __missing__(self, name: str) -> Metric:
        """The coverage of any interval can be asked for, though only the usual ones are listed."""
        if match := _COVERAGE.fullmatch(name):
            return _coverage(int(match[1]))
        raise unknown("metric", name, self, most=len(self))

    def available(self, *, quantiles: bool, stored_only: bool = False) -> list[Metric]:
        return [
            metric
            for metric in self.values()
            if (quantiles or not metric.of_quantiles)
            and (metric.stored or not stored_only)
            and not metric.particular
        ]


BUILT_IN = Catalogue(_ALL)


def particular(pairs: Pairs) -> list[Metric]:
    """RMSSE if the run has its scale, and the coverage of each central interval that it has."""
    scaled = [] if pairs.squared_scale is None else [BUILT_IN["rmsse"]]
    return [*scaled, *coverages(pairs.levels)]


def coverages(levels: Sequence[float]) -> list[Metric]:
    """That of each central interval among the levels."""
    percents = sorted({round(100 - 200 * level) for level in levels if 0.005 <= level <= 0.495})
    return [_coverage(percent) for percent in percents if {*_ends(percent)} <= {*levels}]


def definition(metric: Metric) -> str:
    """Names what a project's metric computes, and which way is better."""
    parts = [
        metric.name,
        metric.better,
        metric.formula,
        *(definition(each) for each in metric.uses if each.own),
    ]
    return blake2b(" ".join(parts).encode(), digest_size=6).hexdigest()


def of_level(level: float) -> tuple[Metric, Metric]:
    """One quantile level's pinball loss and hit rate."""
    return (
        Metric(f"pinball@{level}", "pinball loss", "", (t.pinball(level),)),
        Metric(f"hit_rate@{level}", "hit rate", "", (t.hit(level),), bounds=(0, 1)),
    )


def signature() -> str:
    """Names the current definitions. Anything cached under another signature is out of date."""
    return _signature(*BUILT_IN.values())


@cache
def _signature(*defined: Metric) -> str:
    listing = " ".join(f"{metric.name}:{metric.version}:{metric.stored}" for metric in defined)
    return blake2b(listing.encode(), digest_size=6).hexdigest()
