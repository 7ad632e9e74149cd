"""The text of an alert, which a chat tool shows as it is."""

import re
from collections.abc import Sequence
from typing import Any

from evalbook import wording
from evalbook.domain.watches import AlertType, Reason, WatchRule

_TEXT_BYTES = 2000  # Discord takes 2,000 characters, and no way of counting them gives more than the bytes.
_QUOTE_CHARS = 120
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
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
    "{{": "{ {",
}
_HEADLINES = {
    "watch.firing": "is firing",
    "watch.recovered": "has partly recovered",
    "watch.resolved": "is resolved",
    "watch.error": "cannot be checked",
}
_ENDINGS = {
    "baseline": "the model was given a new baseline",
    "retired": "the model was retired",
    "no_rows": "that slice has had no rows for four periods",
    "deleted": "all its runs are gone",
    "settings": "the watch's settings were changed",
}


def text(project: str, watch: str, type: AlertType, sentences: Sequence[str], remaining: int) -> str:
    """As many of the sentences as fit. `remaining` counts the reasons that the watch now has."""
    headline = f"Watch {_code_span(watch, 60)} in project {_code_span(project, 60)} {_HEADLINES[type]}."
    footer = (
        [f"The watch still has {wording.counted(remaining, 'reason')}."] if type == "watch.recovered" else []
    )
    separator = "\n" if len(sentences) > 1 else " "
    fitting = f"{headline} See its page for the details."
    for count in range(1, len(sentences) + 1):
        more = [f"And {len(sentences) - count:,} more."] if count < len(sentences) else []
        longer = separator.join([headline, *sentences[:count], *more, *footer])
        if len(longer.encode()) > _TEXT_BYTES:
            break
        fitting = longer
    return fitting


def teams_message(text: str) -> dict[str, Any]:
    """An Adaptive Card. Teams has no code spans, but it reads no Markdown in a TextRun."""
    body = []
    for line in text.split("\n"):
        inlines = [
            {"type": "TextRun", "text": piece, "fontType": "Monospace" if place % 2 else "Default"}
            for place, piece in enumerate(line.split("`"))
            if piece
        ]
        body.append({"type": "RichTextBlock", "inlines": inlines})
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": body,
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None}
    return {"type": "message", "attachments": [attachment | {"content": card}]}


def begun(rule: WatchRule, reason: Reason, *, again: bool = False) -> str:
    """`again` is for a reason whose worsening has doubled."""
    series, day = _series(reason), reason.since[:10]
    if reason.kind in ("no_rows", "no_actuals"):
        return f"{series} {wording.silence(reason.kind, reason.since)}."
    if reason.kind == "drift":
        return f"{series} has drifted since {day}. {_quoting(reason)}"
    subject = f"The {_code_span(rule.metric)} of {series}"
    value, reference = wording.apart(reason.value, reason.reference)
    if reason.kind != "degraded":
        when = f"for the {rule.every} of {day}" if rule.every else f"on {day}"
        side = "above the maximum" if reason.kind == "max" else "below the minimum"
        return (
            f"{subject} {'has worsened again, to' if again else 'is'} {value} {when}, {side} of {reference}."
        )
    if again:
        change = f"has worsened again: it is now {value}, and was {reference} before {day}"
    else:
        change = f"has been worse since {day}: it went from {reference} to {value}"
    return f"{subject} {change}. {_quoting(reason)}".strip()


def ended(rule: WatchRule, reason: Reason) -> str:
    series, metric = _series(reason), _code_span(rule.metric)
    if reason.ended in _ENDINGS:
        what = {"no_rows": "rows", "no_actuals": "actuals"}.get(reason.kind, metric)
        subject = f"column {_code_span(reason.column)}" if reason.column else what
        return f"The alarm about the {subject} of {series} has ended, because {_ENDINGS[reason.ended]}."
    if reason.kind == "no_rows":
        return f"{series} has new rows again."
    if reason.kind == "no_actuals":
        return f"{series} is no longer waiting too long for actuals."
    if reason.kind == "drift":
        return f"The column {_code_span(reason.column or '')} of {series} is back to normal."
    value, reference = wording.apart(reason.value, reason.reference)
    if reason.kind == "degraded":
        before = f"{wording.number(reason.last_value)} while it was, and {reference} before"
        return f"The {metric} of {series} is no longer degraded: it is now {value}, against {before}."
    bound = "maximum" if reason.kind == "max" else "minimum"
    return f"The {metric} of {series} is back at {value}, within the {bound} of {reference}."


def unreadable(name: str | None, error: str) -> str:
    subject = f"The history of {_code_span(name)}" if name else "Its history"
    return f"{subject} cannot be judged, so a fault would go unnoticed: {_code_span(error, 400)}"


def _series(reason: Reason) -> str:
    split = f" on {_code_span(reason.split)}" if reason.split else ""
    return _code_span(reason.name) + split + (f" where {_code_span(reason.where)}" if reason.where else "")


def _quoting(reason: Reason) -> str:
    """The reason's own sentences, with the filters, columns and values that they name as code."""
    named = [reason.column] if reason.column else sorted(reason.segments, key=len, reverse=True)
    patterns = [*(rf"(?<!\w){re.escape(each)}(?!\w)" for each in named), _QUOTED]
    pieces = re.split(f"({'|'.join(patterns)})", reason.text or "")
    return "".join(_code_span(piece) if place % 2 else _harmless(piece) for place, piece in enumerate(pieces))


def _code_span(given: str, most: int = _QUOTE_CHARS) -> str:
    return f"`{_harmless(given if len(given) <= most else given[: most - 1] + '…')}`"


def _harmless(given: str) -> str:
    """A user's text on one line, which can mention nobody and hide no link."""
    shown = "".join(each if each.isprintable() else " " for each in given)
    for markup, look_alike in _LOOK_ALIKES.items():
        shown = shown.replace(markup, look_alike)
    return shown
