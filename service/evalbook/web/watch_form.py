"""The form that makes and changes a watch.

It does not go through the API, which replaces all settings and never gives a webhook back. It sends only the
fields that were changed, so the others stay exactly as they are.
"""

import re
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Any

from flask import Response, current_app, request
from marshmallow import Schema, ValidationError, fields

from evalbook.api import parsing
from evalbook.api.routing import reply
from evalbook.api.schemas import fields as f
from evalbook.api.schemas.queries import WatchRequest
from evalbook.api.watches import rule_of
from evalbook.domain.questions import averaged_columns
from evalbook.domain.watches import WatchRule
from evalbook.errors import Conflict, Invalid, NotFound, Problem, TooLarge, quoted
from evalbook.protocol import parameters
from evalbook.services.caller import Caller
from evalbook.services.watches import manage
from evalbook.web.helpers import current_caller
from evalbook.web.page_words import in_page_words

_SETTINGS = {each.name: each for each in parameters.WATCH}
_NO_LABEL = "(none)"  # Stands for the runs that have no split or no dataset. A blank field means any.
# What the API's checks say of these fields would name its parameters or its units.
_MISTAKES = {
    "min_worsening": "Give a percentage of 0 or more, such as 10.",
    "max": "Give a number, such as 2.5.",
    "min": "Give a number, such as 2.5.",
}
_CONFLICTS = {
    "min": "This must not be more than the upper bound, or the watch would always fire.",
    "stale_after": "Give a time such as 90m, 36h, 2d or 1w, or “never”.",
}
_NEED_PERIODS = ("by", "stale_after")


class _Submitted(Schema):
    watch = fields.String(required=True)
    is_new = fields.Boolean(required=True)
    changed = fields.Dict(f.choice(*_SETTINGS), fields.String(), required=True)


def texts(rule: WatchRule | None = None) -> dict[str, str]:
    """What each field shows for this rule, or else by default."""
    return {name: _text(name, value) for name, value in _settings(rule or WatchRule()).items()}


def first_texts(caller: Caller) -> dict[str, str]:
    """A new watch starts from the model and the history that the address names."""
    names = tuple(filter(None, request.args.getlist("name")))
    chosen = {name: request.args[name] for name in ("metric", "every", "zone") if request.args.get(name)}
    rule = WatchRule(names=names, split=caller.split, dataset=caller.dataset, every="week" if names else None)
    return texts(rule) | chosen | {"watch": names[0] if names else ""}


def save() -> Response:
    """Answers with the `faults` by field, or else with the `secret` of a new watch."""
    caller, sent = current_caller(), parsing.json_body(_Submitted())
    name, changed = sent["watch"], sent["changed"]
    earlier = next((each.rule for each in manage.list_watches(caller) if each.watch == name), None)
    if not (earlier or sent["is_new"]):
        raise NotFound("watch_not_found", "This watch has been deleted. Reload the page.")
    settings, faults = _read(_settings(earlier) if earlier and not sent["is_new"] else {}, changed)
    try:
        f.name().deserialize(name)
    except (ValidationError, Problem) as mistake:
        faults["watch"] = _said(mistake) if name else "Give the watch a name."
    if earlier and sent["is_new"]:
        faults["watch"] = "Another watch has this name. Choose another, or change that watch."
    if faults:
        return reply({"faults": faults})
    caller = replace(caller, split=settings.pop("split", None), dataset=settings.pop("dataset", None))
    rule, hosts = rule_of(caller, settings), current_app.extensions["webhook_hosts"]
    try:
        watch = manage.set_watch(
            caller, name, rule, settings.get("webhook"), hosts, keep_webhook="webhook" not in changed
        )
    except (Invalid, NotFound, Conflict, TooLarge) as problem:
        if not (field := _at_fault(problem, settings)):
            raise
        return reply({"faults": {field: _said(problem)}})
    return reply({"secret": watch.secret})


def _settings(rule: WatchRule) -> dict[str, Any]:
    stored = asdict(rule) | {"name": rule.names}
    return {name: stored[name] for name in _SETTINGS if name in stored}


def _text(name: str, value: Any) -> str:
    if name in ("split", "dataset") and value == "":
        return _NO_LABEL
    if name == "min_worsening":
        return f"{Decimal(repr(value)).scaleb(2):f}" if value else ""
    if _SETTINGS[name].takes_several:
        return "\n".join(averaged_columns(value))
    if isinstance(value, bool):
        return "on" if value else ""
    return repr(value).removesuffix(".0") if isinstance(value, float) else value or ""


def _value(name: str, text: str) -> Any:
    if _SETTINGS[name].takes_several:
        return [line.strip() for line in text.splitlines() if line.strip()] or None
    if name in ("split", "dataset") and text == _NO_LABEL:
        return ""
    if name == "min_worsening" and text:
        return float(Decimal(text.removesuffix("%")).scaleb(-2))
    return text or None


def _read(stored: dict[str, Any], changed: dict[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings as the API loads them, and what is wrong with each field."""
    schema, faults = WatchRequest(), {}
    given = {name: value for name, value in stored.items() if value != ()}
    for name, text in changed.items():
        try:
            given[name] = _value(name, text.strip())
            if given[name] is not None:
                schema.fields[name].deserialize(given[name])
        except (ValidationError, Problem) as mistake:
            faults[name] = _MISTAKES.get(name) or _said(mistake)
        except (ArithmeticError, ValueError):
            faults[name] = _MISTAKES[name]
    for name in _NEED_PERIODS:
        if given.get(name) and not given.get("every") and (name, given[name]) != ("stale_after", "never"):
            faults.setdefault(name, "This needs a period. Choose one under “A point for every”.")
    if faults:
        return {}, faults
    try:
        return schema.load(given), {}
    except ValidationError as mistake:
        return {}, {name: _CONFLICTS.get(name) or _said(mistake) for name in mistake.messages_dict}


def _said(mistake: ValidationError | Problem) -> str:
    if isinstance(mistake, Problem):
        return in_page_words(mistake.detail.replace("`webhook`", "This").replace("`where`", "the filter"))
    messages = mistake.messages
    while isinstance(messages, dict):
        messages = next(iter(messages.values()))
    return " ".join(messages)


def _at_fault(problem: Problem, settings: dict[str, Any]) -> str | None:
    """The field that a refusal is about, going by its code, or by the column or parameter that it names."""
    for name in ("webhook", "metric", "where"):
        if name in problem.code:
            return name
    for name in ("by", "average_by", "sum_by"):
        columns = averaged_columns(settings.get(name))
        if any(quoted(column) in problem.detail.partition(". ")[0] for column in columns):
            return name
    if settings.get("where") and problem.code.startswith("unknown_"):
        return "where"
    return next((name for name in re.findall(r"`(\w+)`", problem.detail) if settings.get(name)), None)
