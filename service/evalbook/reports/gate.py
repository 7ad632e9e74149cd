"""A gate's result as Markdown for a pull request."""

from evalbook.domain.comparison import RunSet, Side
from evalbook.domain.gate import CheckResult, GateResult, Rule
from evalbook.domain.questions import averaged_columns
from evalbook.metrics.registry import Catalogue, Metric
from evalbook.protocol.markdown import escaped
from evalbook.reports import sentences
from evalbook.wording import apart, counted, interval, number, percent

_MARKS = {"pass": "✅ pass", "fail": "❌ fail", "inconclusive": "⚠️ inconclusive"}
_SHOWN_SLICES = 10


def markdown(gate: GateResult, catalogue: Catalogue) -> str:
    sides = [_name(side) for side in (gate.candidate, gate.baseline) if side]
    pairs = f"{gate.n:,} pairs"
    if gate.only_candidate:
        pairs = f"the {pairs} that they share, of the candidate's {gate.n + gate.only_candidate:,}"
    sums = {averaged_columns(each.rule.sum_by) for each in gate.rules}
    ground = sentences.rests_on(gate, sum_by=sums.pop() if len(sums) == 1 else ())
    remarks = [escaped(each) for each in (ground, *gate.notes) if each]
    lines = [
        f"### evalbook gate: {_MARKS[gate.outcome]}",
        "",
        " ".join([f"Candidate {' against baseline '.join(sides)}, on {pairs}.", *remarks]),
        "",
        f"| outcome | rule | baseline | candidate | change ({percent(gate.confidence, 4)} interval) | why |",
        "| --- | --- | ---: | ---: | ---: | --- |",
    ]
    for result in gate.rules:
        lines.append(_row(_describe(result.rule, catalogue[result.rule.metric]), result))
        troubled = [each for each in result.slices or () if each.outcome != "pass"]
        lines += [_row(f"↳ {each.where}", each) for each in troubled[:_SHOWN_SLICES]]
    return "\n".join(lines) + "\n"


def _name(side: Side) -> str:
    if isinstance(side, RunSet):
        return f"**{escaped(side.where)}** ({counted(len(side.runs), 'run')})"
    return f"**{escaped(side.name)}**{'@all' if side.members else f' v{side.version}'}"


def _describe(rule: Rule, metric: Metric) -> str:
    parts = []
    if rule.min is not None:
        parts.append(f"≥ {number(rule.min, 6)}")
    if rule.max is not None:
        parts.append(f"≤ {number(rule.max, 6)}")
    if rule.max_worsening is not None:
        parts.append(f"at most {percent(rule.max_worsening, 4)} worse")
    if rule.max_worsening_absolute is not None:
        parts.append(f"at most {number(rule.max_worsening_absolute, 6)} worse")
    if rule.by:
        parts.append(f"by {', '.join(rule.by)}")
    if rule.veto_by:
        parts.append(f"with a veto by {', '.join(rule.veto_by)}")
    if rule.sum_by:
        parts.append(f"on totals by {' and '.join(averaged_columns(rule.sum_by))}")
    if rule.where is not None:
        parts.append(f"where {rule.where}")
    return f"{metric.label} {', '.join(parts)}"


def _row(title: str, check: CheckResult) -> str:
    baseline, candidate = apart(check.baseline, check.candidate)
    change = "" if check.delta is None else f"{number(check.delta)} ({interval(check.interval)})"
    baseline = "" if check.baseline is None else baseline
    reason = check.reason
    if check.rows_needed:
        reason += f"; about {check.rows_needed:,} rows would settle it"
    cells = [_MARKS[check.outcome], escaped(title), baseline, candidate, change, escaped(reason)]
    return f"| {' | '.join(cells)} |"
