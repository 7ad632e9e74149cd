"""Follows each reason from one check to the next: which began, which doubled, and which ended and why."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from evalbook import times
from evalbook.domain.watches import Ending, Kind, NameStatus, Reason, WatchRule, WatchStatus
from evalbook.services.watches.verdicts import Reading, Readings

_SHOWN = 20
_SILENCE = ("no_rows", "no_actuals")
# Without it, a value that only just passed its bound would double its distance again and again.
_LEAST_SHARE_OF_BOUND = 0.1


@dataclass
class News:
    begun: list[Reason] = field(default_factory=list)
    doubled: list[Reason] = field(default_factory=list)
    ended: list[Reason] = field(default_factory=list)
    errors: list[tuple[str, str]] = field(default_factory=list)  # The names that can no longer be judged.


def advance(
    status: WatchStatus, old_rule: WatchRule, rule: WatchRule, found: Readings, checked_at: int
) -> tuple[WatchStatus, News]:
    """The status after a check, and what is to be told of it. `checked_at` is that of the check before."""
    earlier = _from_release_2(status) if status.names is None else status.names
    names, news = {}, News()
    for name in sorted({*earlier, *found}):
        before = earlier.get(name, NameStatus())
        if name not in found:
            news.ended += [replace(reason, ended="settings") for reason in before.reasons]
        elif (reading := found[name]) is None:
            names[name] = before
        elif status.names is None and old_rule == rule and reading.last_created_at <= checked_at:
            names[name] = _adopted(before, reading)
        else:
            if status.names is None and old_rule.stale_after == rule.stale_after:
                before = replace(before, already_silent=_silences(reading))
            names[name] = _followed(before, reading, old_rule, rule, news)
            if reading.status.unreadable and not before.unreadable:
                news.errors.append((name, reading.status.error or ""))
    reasons = [reason for each in names.values() for reason in each.reasons]
    error = next((each.error for each in names.values() if each.error), None)
    if reasons:
        return WatchStatus("firing", reasons[:_SHOWN], len(reasons), error, names), news
    is_judged = any(each.judged for each in names.values())
    return WatchStatus("ok" if is_judged else "learning", error=error, names=names), news


def _from_release_2(status: WatchStatus) -> dict[str, NameStatus]:
    reasons = defaultdict(list)
    for reason in status.reasons:
        reasons[reason.name].append(reason)
    return {name: NameStatus(own, judged=True) for name, own in reasons.items()}


def _silences(reading: Reading) -> list[Reason]:
    return [reason for reason in reading.status.reasons if reason.kind in _SILENCE]


def _adopted(before: NameStatus, reading: Reading) -> NameStatus:
    """The same runs, read by a new release, are no news."""
    reasons = {reason.identity: replace(reason, held=True) for reason in before.reasons}
    for reason in reading.status.reasons:
        if reason.kind not in _SILENCE:
            reasons[reason.identity] = _alerted(reason, reading)
    return replace(reading.status, reasons=list(reasons.values()), already_silent=_silences(reading))


def _followed(
    before: NameStatus, reading: Reading, old_rule: WatchRule, rule: WatchRule, news: News
) -> NameStatus:
    ignored = before.already_silent if old_rule.stale_after == rule.stale_after else []
    ignored = [reason for reason in ignored if reading.failed or reason in _silences(reading)]
    silent = {(kind, reason.split) for reason in ignored for kind in _SILENCE}
    found = {each.identity: each for each in reading.status.reasons if (each.kind, each.split) not in silent}
    lost_runs = sum(seq <= before.last_seq for seq in reading.seqs) < before.runs
    new_baseline = reading.status.baseline_from != before.baseline_from and not reading.failed
    kept = []
    for old in before.reasons:
        new = found.pop(old.identity, None)
        is_reset = _settings(old_rule, old.kind) != _settings(rule, old.kind)
        if is_reset or (new_baseline and old.kind not in _SILENCE):
            if new:
                kept.append(_alerted(new, reading))
            else:
                news.ended.append(replace(old, ended="settings" if is_reset else "baseline"))
            continue
        old = replace(old, held=old.held or lost_runs)
        if new:
            kept.append(_continued(old, new, reading, news))
        elif ending := _ending(old, reading):
            recent = reading.recent.get((old.split, old.where)) if old.value is not None else None
            value = recent[-1] if recent else old.value
            news.ended.append(replace(old, ended=ending, value=value, last_value=old.value))
        else:
            kept.append(old)
    begun = [_alerted(reason, reading) for reason in found.values()]
    news.begun += begun
    status = replace(reading.status, reasons=kept + begun, already_silent=ignored)
    if reading.failed:
        return replace(status, judged=before.judged, baseline_from=before.baseline_from)
    return status


def _settings(rule: WatchRule, kind: Kind) -> list[Any]:
    """Those that a reason of this kind rests on."""
    if kind in _SILENCE:
        return [rule.split, rule.dataset, bool(rule.every), rule.stale_after]
    rows = [rule.split, rule.dataset, rule.where, rule.every, rule.zone]
    if kind == "drift":
        return [*rows, rule.drift]
    threshold = {"degraded": rule.min_worsening, "max": rule.max, "min": rule.min}[kind]
    return [*rows, rule.metric, rule.aggregation, rule.by, threshold]


def _continued(old: Reason, new: Reason, reading: Reading, news: News) -> Reason:
    if old.held and old.kind == "degraded":  # What is left of the history may begin after the fault did.
        new = replace(new, since=old.since, reference=old.reference)
    new = replace(new, held=old.held, alerted=old.alerted, moved=old.moved or new.moved)
    if old.alerted is None:
        return _alerted(new, reading)
    worst = _at_its_worst(new, reading)
    if _worsening(worst, worst.value, reading) > 2 * old.alerted:
        news.doubled.append(worst)
        return _alerted(new, reading)
    return new


def _alerted(reason: Reason, reading: Reading) -> Reason:
    if reason.reference is None:
        return reason
    least = 0 if reason.kind == "degraded" else _LEAST_SHARE_OF_BOUND * abs(reason.reference)
    worsening = _worsening(reason, _at_its_worst(reason, reading).value, reading)
    return replace(reason, alerted=max(worsening, least))


def _at_its_worst(reason: Reason, reading: Reading) -> Reason:
    """A degradation's value is a mean since it began, which is slow to show a second step."""
    if reason.kind != "degraded":
        return reason

    def worsening(value: float | None) -> float:
        return _worsening(reason, value, reading)

    lately = min(reading.recent.get((reason.split, reason.where), []), key=worsening, default=reason.value)
    return replace(reason, value=max(reason.value, lately, key=worsening))


def _worsening(reason: Reason, value: float | None, reading: Reading) -> float:
    if value is None or reason.reference is None:
        return 0
    if reason.kind == "degraded":
        return reading.loss(reason.split, value) - reading.loss(reason.split, reason.reference)
    return abs(value - reason.reference)


def _ending(reason: Reason, reading: Reading) -> Ending | None:
    """Why a reason that was not found again has ended. None if it goes on."""
    series = reason.split, reason.where
    if reading.retired:
        return "retired"
    if reading.failed and reason.kind not in _SILENCE:
        return None
    if reason.split not in reading.splits and not reading.failed:
        return None if reading.is_pruned else "deleted"
    if reason.kind in _SILENCE:
        return "back" if _has_arrived(reason, reading) else None
    if reason.kind == "drift":
        return "back" if not reason.held or _is_column_back(reason, reading) else None
    if reason.where and series not in reading.recent:
        return "no_rows"
    recent = reading.recent.get(series)
    if not recent:
        return None
    if reason.kind == "degraded" and reason.held:
        lately = sum(_worsening(reason, value, reading) for value in recent) / len(recent)
        return "back" if lately < _worsening(reason, reason.value, reading) / 2 else None
    return "back"


def _has_arrived(reason: Reason, reading: Reading) -> bool:
    """A name whose old runs were deleted may have lost its rhythm, and be silent all the same."""
    arrivals = reading.arrivals.get(reason.split)
    if arrivals is None:
        return False
    if reason.kind == "no_actuals" and arrivals.waiting_since is None:
        return True
    feed = arrivals.rows if reason.kind == "no_rows" else arrivals.actuals
    return (feed.last or 0) > times.microseconds(times.in_utc(reason.since))


def _is_column_back(reason: Reason, reading: Reading) -> bool:
    figures = reading.newest_inputs.get((reason.split, reason.column))
    if not (figures and reason.moved):
        return False
    name, usual, drifted = reason.moved
    return abs(figures.get(name, 0) - usual) < abs(figures.get(name, 0) - drifted)
