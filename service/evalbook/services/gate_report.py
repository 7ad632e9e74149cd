"""A gate's result as Markdown for a pull request."""

import html
import re

from evalbook.scoring import metrics
from evalbook.services.scope import Document
from evalbook.wording import apart, interval, number, percent

_MARKS = {"pass": "✅ pass", "fail": "❌ fail", "inconclusive": "⚠️ inconclusive"}
_SHOWN_SLICES = 10


def markdown(gate: Document) -> str:
    runs = [
        f"**{_text(run['name'])}** v{run['version']}" for run in (gate["candidate"], gate["baseline"]) if run
    ]
    lines = [
        f"### evalbook gate: {_MARKS[gate['outcome']]}",
        "",
        f"Candidate {' against baseline '.join(runs)}, on {gate['candidate']['n']:,} pairs.",
        "",
        f"| outcome | rule | baseline | candidate | change ({percent(gate['confidence'], 4)} interval) |"
        " why |",
        "| --- | --- | ---: | ---: | ---: | --- |",
    ]
    for rule in gate["rules"]:
        lines.append(_row(describe(rule), rule))
        troubled = [each for each in rule.get("slices", ()) if each["outcome"] != "pass"]
        lines += [_row(f"↳ {each['where']}", each) for each in troubled[:_SHOWN_SLICES]]
    return "\n".join(lines) + "\n"


def describe(rule: Document) -> str:
    limits = [f"{sign} {number(rule[key], 6)}" for key, sign in (("min", "≥"), ("max", "≤")) if key in rule]
    if "max_worsening" in rule:
        limits.append(f"at most {percent(rule['max_worsening'], 4)} worse")
    if "max_worsening_absolute" in rule:
        limits.append(f"at most {number(rule['max_worsening_absolute'], 6)} worse")
    scope = [f"by {', '.join(rule['by'])}"] if "by" in rule else []
    scope += [f"where {rule['where']}"] if "where" in rule else []
    return " ".join([metrics.find(rule["metric"]).label, ", ".join([*limits, *scope])])


def _row(title: str, result: Document) -> str:
    baseline, candidate = apart(result["baseline"], result["candidate"])
    change = "" if result["delta"] is None else f"{number(result['delta'])} ({interval(result['interval'])})"
    baseline = "" if result["baseline"] is None else baseline
    cells = [_MARKS[result["outcome"]], _text(title), baseline, candidate, change, _text(result["reason"])]
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """A user's text can neither format, link, mention anyone nor leave its cell."""
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"@|#(?=\d)|:(?=//)|(?<=www)\.", r"\g<0>&#8203;", html.escape(escaped, quote=False))
