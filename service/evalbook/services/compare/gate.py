"""May the candidate ship? Gets the numbers for each rule, on all rows and on each slice."""

from collections.abc import Sequence
from dataclasses import replace

from evalbook.domain.comparison import Basis, Side, runs_of
from evalbook.domain.evaluation import SliceHeading
from evalbook.domain.gate import GateResult, Rule, RuleResult, Ruling, worst
from evalbook.domain.questions import CompareQuestion, Page, Rows, Slicing, Uncertainty, Wanted
from evalbook.domain.run import Run
from evalbook.errors import Invalid, quoted
from evalbook.metrics.registry import Metric
from evalbook.protocol import limits
from evalbook.reports import sentences
from evalbook.reports.gate import markdown
from evalbook.services.caller import Caller
from evalbook.services.compare import gate_rules as judging
from evalbook.services.compare import sets, sides
from evalbook.services.compare.comparison import paired_test
from evalbook.store import runs
from evalbook.wording import counted


def gate(
    caller: Caller,
    candidate: Wanted,
    baseline: Wanted | None,
    rules: Sequence[Rule],
    uncertainty: Uncertainty,
    rows: Rows = "all",
    allow_pending: bool = False,
) -> GateResult:
    new, old = (
        sides.find_both(caller, candidate, baseline) if baseline else (sides.find(caller, candidate), None)
    )
    if isinstance(new, Run) and isinstance(old, Run) and old.seq == new.seq:
        raise Invalid(
            "same_run",
            f"The candidate and the baseline are both {quoted(new.reference)}, so the gate would prove"
            f" nothing. Use an alias or {quoted(new.name + '@previous')} as the baseline.",
        )
    for rule in rules:
        _check(rule, caller.metrics[rule.metric], has_baseline=old is not None)
    question = CompareQuestion(uncertainty=uncertainty, rows=rows)
    judge = _Judge(caller, new, old, question)
    basis = Basis.of([new, old] if old else [new])
    results = [_allowing_for(basis.pending, judge.apply(rule), allow_pending) for rule in rules]
    result = GateResult(
        **vars(basis),
        outcome=worst(results),
        candidate=sides.current(caller, new),
        baseline=sides.current(caller, old) if old else None,
        n=judge.size - judge.unshared,
        only_candidate=judge.unshared,
        confidence=uncertainty.confidence,
        rules=results,
        notes=[
            *_left_out(new, judge.skipped),
            *filter(None, dict.fromkeys(judge.cautions)),
            *_newer_version(caller, candidate, new),
        ],
    )
    result.markdown = markdown(result, caller.metrics)
    return result


def _allowing_for(pending: int, result: RuleResult, allowed: bool) -> RuleResult:
    """The actuals that come first are rarely typical, so neither a pass nor a fail is final."""
    if not pending or allowed or not result.n:
        return result
    reason = f"the actuals of {counted(pending, 'row')} are pending; so far {result.outcome}: {result.reason}"
    return replace(result, outcome="inconclusive", reason=reason, rows_needed=None)


def _check(rule: Rule, metric: Metric, has_baseline: bool) -> None:
    if rule.compares and not has_baseline:
        raise Invalid(
            "invalid_rule", f"The rule on {metric.name} limits worsening, so it needs a `baseline`."
        )
    if not (rule.compares or rule.has_limits):
        raise Invalid(
            "invalid_rule", f"The rule on {metric.name} sets no limit. Add max, min or max_worsening."
        )
    if rule.by and rule.veto_by:
        raise Invalid(
            "invalid_rule", f"The rule on {metric.name} has both by and veto_by. Make it two rules."
        )


def _left_out(candidate: Side, skipped: int) -> list[str]:
    notes = []
    if skipped:
        notes.append(f"The candidate lacks {counted(skipped, 'pair')} that the baseline has.")
    if dropped := sum(run.dropped for run in runs_of(candidate)):
        notes.append(f"The candidate was logged without {counted(dropped, 'row')} that lacked a value.")
    return notes


def _newer_version(caller: Caller, wanted: Wanted, candidate: Side) -> list[str]:
    if not (isinstance(candidate, Run) and wanted == candidate.name):
        return []
    with caller.database.read() as reader:
        newer = runs.newer_and_open(reader, candidate)
    return [f"The newer {newer.reference} is still open, and was not judged."] if newer else []


class _Judge:
    """Applies rules to one candidate.

    Comparisons leave out `unshared` of its rows, and `skipped` of the baseline's.
    """

    def __init__(
        self, caller: Caller, candidate: Side, baseline: Side | None, question: CompareQuestion
    ) -> None:
        self._caller, self._question = caller, question
        self._candidate, self._baseline = runs_of(candidate), baseline
        self.size = sum(on_one[0].n for (on_one,) in sets.by_test_set(self._candidate))
        self.unshared = self.skipped = 0
        self.cautions: list[str] = []

    def apply(self, rule: Rule) -> RuleResult:
        baseline = runs_of(self._baseline) if self._baseline and rule.compares else []
        if not all(run.n for run in (*self._candidate, *baseline)):
            return RuleResult(
                0, None, None, None, None, "inconclusive", "all actuals are pending", None, rule
            )
        if not baseline:
            return self._on_values(rule)
        result = self._on_differences(rule, baseline)
        if rule.has_limits and self.unshared:
            # A limit is about the candidate alone, so it holds on all its rows and not only the shared ones.
            alone = self._on_values(rule)
            if alone.outcome != "pass":
                return replace(alone, reason=f"on the whole run {alone.reason}")
            unlimited = self._on_differences(replace(rule, max=None, min=None), baseline)
            return replace(unlimited, rule=rule)
        return result

    def _asked(self, rule: Rule) -> tuple[CompareQuestion, Slicing | None]:
        question = replace(
            self._question,
            metric=rule.metric,
            metrics=[rule.metric],
            where=rule.where,
            average_by=rule.average_by,
        )
        by = rule.by or rule.veto_by
        slicing = Slicing(by, Page(limits.SLICES_PAGE.most), rule.bins, rule.zone or "UTC") if by else None
        return question, slicing

    def _on_values(self, rule: Rule) -> RuleResult:
        scored = sets.evaluate(self._caller, self._candidate, *self._asked(rule))
        slices: list[tuple[SliceHeading, Ruling]] = []
        if scored.page:
            _check_slice_count(scored.page.slice_count)
            slices = [(each, judging.judge_value(rule, each, each.n)) for each in scored.page.slices]
        return judging.combine(rule, judging.judge_value(rule, scored, scored.n), slices)

    def _on_differences(self, rule: Rule, baseline: Sequence[Run]) -> RuleResult:
        tested = paired_test(self._caller, baseline, self._candidate, *self._asked(rule))
        self.unshared, self.skipped = tested.only_b, tested.only_a
        self.cautions.append(sentences.differing_columns(tested))
        metric = self._caller.metrics[rule.metric]
        levels, alpha = self._candidate[0].roles.levels, self._question.uncertainty.alpha
        slices: list[tuple[SliceHeading, Ruling]] = []
        if tested.page:
            _check_slice_count(tested.page.slice_count)
            slices = [
                (s, judging.judge_difference(rule, metric, s, s.n, levels, alpha)) for s in tested.page.slices
            ]
        whole = judging.judge_difference(rule, metric, tested, tested.n, levels, alpha)
        return replace(judging.combine(rule, whole, slices), method=tested.method)


def _check_slice_count(count: int) -> None:
    limits.SLICES_PAGE.enforce(count, "slices in a rule", "Slice more coarsely.")
