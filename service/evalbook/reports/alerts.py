"""The text of an alert, which a chat tool shows as it is."""

from evalbook import wording
from evalbook.domain.watches import Reason, WatchRule, WatchStatus

_REASONS = 3
_QUOTE_CHARS = 120
# Chat tools read these as mentions, links or the end of a code span, and each has its own way to escape them.
_LOOK_ALIKES = {
    "<=": "≤",
    ">=": "≥",
    "<": "＜",
    ">": "＞",
    "@": "＠",
    "`": "'",
    "](": "] (",
    "://": "∶//",
    "&": "＆",
}


def text(project: str, watch: str, rule: WatchRule, verdict: WatchStatus) -> str:
    subject = f"Watch {_code_span(watch)} in project {_code_span(project)}"
    if verdict.state == "ok":
        return f"{subject} is resolved."
    if verdict.state == "learning":
        return f"{subject} is no longer firing, because too few points are left to judge."
    shown = verdict.reasons[:_REASONS]
    sentences = [f"{subject} is firing.", *(_sentence(rule, reason) for reason in shown)]
    if verdict.reason_count > len(shown):
        sentences.append(f"It has {wording.counted(verdict.reason_count - len(shown), 'more reason')}.")
    return " ".join(sentences)


def _sentence(rule: WatchRule, reason: Reason) -> str:
    subject = f"The {_code_span(rule.metric)} of {_code_span(reason.name)}"
    if reason.split:
        subject += f" on {_code_span(reason.split)}"
    if reason.where:
        subject += f" where {_code_span(reason.where)}"
    value, reference = wording.apart(reason.value, reason.reference)
    day = reason.since[:10]
    if reason.kind != "degraded":
        when = f"for the {rule.every} of {day}" if rule.every else f"on {day}"
        side = "above the maximum" if reason.kind == "max" else "below the minimum"
        return f"{subject} is {value} {when}, {side} of {reference}."
    where = f", most of all where {' or '.join(map(_code_span, reason.segments))}" if reason.segments else ""
    return f"{subject} has been worse since {day}: it went from {reference} to {value}{where}."


def _code_span(given: str) -> str:
    """A user's text as a short code span on one line, which can mention nobody and hide no link."""
    shown = "".join(each if each.isprintable() else " " for each in given)
    if len(shown) > _QUOTE_CHARS:
        shown = shown[: _QUOTE_CHARS - 1] + "…"
    for markup, look_alike in _LOOK_ALIKES.items():
        shown = shown.replace(markup, look_alike)
    return f"`{shown}`"
