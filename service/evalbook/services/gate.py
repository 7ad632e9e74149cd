"""May the candidate ship? Rules on its metrics, and on how much worse than a baseline it may be."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace

from evalbook.errors import Invalid, quoted
from evalbook.protocol import limits
from evalbook.scoring import metrics
from evalbook.services import comparison, evaluation, gate_report, references, runs
from evalbook.services.scope import Document, Scope
from evalbook.services.study import Query
from evalbook.store.runs import RunRecord
from evalbook.wording import apart, counted, interval, number

_BY_SEVERITY = ("fail", "inconclusive", "pass")
_SHOWN_SLICES = 100


@dataclass(frozen=True)
class Rule:
    metric: str
    max: float | None = None
    min: float | None = None
    max_worsening: float | None = None  # A fraction of the baseline's value.
    max_worsening_absolute: float | None = None
    by: Sequence[str] = ()
    bins: int | None = None
    where: str | None = None
    average_by: str | None = None
    min_rows: int | None = None

    @property
    def compares(self) -> bool:
        return self.max_worsening is not None or self.max_worsening_absolute is not None


def gate(scope: Scope, candidate: str, baseline: str | None, rules: Sequence[Rule], query: Query) -> Document:
    run = references.finished(scope, candidate)
    base = references.finished(scope, baseline) if baseline else None
    if base and base.seq == run.seq:
        raise Invalid(
            "same_run",
            f"The candidate and the baseline are both {quoted(run.reference)}, so the gate would prove"
            f" nothing. Use an alias or {quoted(run.name + '@previous')} as the baseline.",
        )
    for rule in rules:
        metrics.find(rule.metric)
        if rule.compares and not base:
            raise Invalid(
                "invalid_rule", f"The rule on {rule.metric} limits worsening, so it needs a `baseline`."
            )
        if not rule.compares and rule.max is None and rule.min is None:
            raise Invalid(
                "invalid_rule", f"The rule on {rule.metric} sets no limit. Add max, min or max_worsening."
            )
    results = [_apply(scope, run, base if rule.compares else None, rule, query) for rule in rules]
    document = {
        "outcome": _worst(results),
        "candidate": runs.document(scope, run),
        "baseline": base and runs.document(scope, base),
        "confidence": query.confidence,
        "rules": results,
    }
    return document | {"markdown": gate_report.markdown(document)}


def _worst(results: Iterable[Document]) -> str:
    return min((str(result["outcome"]) for result in results), key=_BY_SEVERITY.index)


def _apply(scope: Scope, run: RunRecord, base: RunRecord | None, rule: Rule, query: Query) -> Document:
    query = replace(
        query, metric=rule.metric, metrics=[rule.metric], where=rule.where, average_by=rule.average_by
    )
    query = replace(query, by=rule.by, bins=rule.bins, limit=limits.SLICES_PAGE.most)
    found = comparison.of_runs(scope, base, run, query) if base else evaluation.of_run(scope, run, query)
    levels = evaluation.quantile_levels(run)
    result = {name: value for name, value in asdict(rule).items() if value not in (None, (), [])}
    result |= _judge(rule, found, levels)
    if not rule.by:
        return result
    limits.SLICES_PAGE.enforce(found["slice_count"], "slices in a rule", "Slice more coarsely.")
    slices = [
        {"slice": each["value"], "where": each["where"], **_judge(rule, each, levels)}
        for each in found["slices"]
        if each["n"] >= (rule.min_rows or 0)
    ]
    if not slices:
        return result | {"outcome": "fail", "reason": "no slice has enough rows to be judged", "slices": []}
    slices.sort(key=lambda each: _BY_SEVERITY.index(each["outcome"]))
    worst = _worst(slices)
    count = sum(each["outcome"] == worst for each in slices)
    reason = f"{worst} in {count:,} of {counted(len(slices), 'slice')}"
    if skipped := found["slice_count"] - len(slices):
        reason += f", leaving out {skipped:,} below `min_rows`"
    if result["outcome"] != "pass":
        reason = f"on all rows {result['reason']}; {reason}"
    return result | {"outcome": _worst([result, *slices]), "reason": reason, "slices": slices[:_SHOWN_SLICES]}


def _judge(rule: Rule, found: Document, levels: Sequence[float]) -> Document:
    entry = found["metrics"][rule.metric]
    entry = entry if rule.compares else {"a": None, "b": entry, "delta": None, "interval": None}
    result = {"n": found["n"], "candidate": entry["b"], "baseline": entry["a"]}
    result |= {"delta": entry["delta"], "interval": entry["interval"]}
    outcome, reason = "pass", "within its limits"
    if rule.metric in found["undefined"]:
        outcome, reason = "fail", f"undefined, because {found['undefined'][rule.metric]}"
    elif rule.max is not None and entry["b"] > rule.max:
        outcome, reason = "fail", "{} is above the maximum of {}".format(*apart(entry["b"], rule.max))
    elif rule.min is not None and entry["b"] < rule.min:
        outcome, reason = "fail", "{} is below the minimum of {}".format(*apart(entry["b"], rule.min))
    elif rule.compares and found["verdict"] == "tie":
        reason = "the predictions are the same"
    elif rule.compares:
        outcome, reason = _judge_worsening(rule, entry, levels)
    return result | {"outcome": outcome, "reason": reason}


def _judge_worsening(rule: Rule, entry: Document, levels: Sequence[float]) -> tuple[str, str]:
    metric = metrics.find(rule.metric)
    if entry["interval"] is None and metric.quantile == 1:
        return "inconclusive", "the change of a maximum has no interval, so limit it with `max`"
    if entry["interval"] is None:
        return "inconclusive", "there are too few independent rows for an interval"
    before = metric.loss(entry["a"], levels)
    # With both tolerances the larger holds, which gives a floor for a baseline near 0.
    tolerances = [rule.max_worsening_absolute, rule.max_worsening and rule.max_worsening * abs(before)]
    tolerance = max(each for each in tolerances if each is not None)
    low, high = (entry["a"] + end for end in entry["interval"])
    target = metric.target(levels)
    possible = [low, high, *([target] if target is not None and low < target < high else [])]
    worsenings = [metric.loss(value, levels) - before for value in possible]
    least, most = min(worsenings), max(worsenings)
    stated = f"the worsening is {interval([least, most])}, and {number(tolerance)} is tolerated"
    return "pass" if most <= tolerance else "fail" if least > tolerance else "inconclusive", stated
