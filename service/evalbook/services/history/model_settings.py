"""What users set for a model: the day of its baseline, and whether it is retired."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from evalbook import times
from evalbook.domain.models import AllModelSettings, ModelSettings
from evalbook.errors import Invalid, NotFound, quoted
from evalbook.services.caller import Caller
from evalbook.services.history import staleness
from evalbook.store import names

_FURTHEST_BASELINE = timedelta(92)  # Far enough for the start of the next quarter.


def require_known(caller: Caller, wanted: Iterable[str]) -> None:
    with caller.database.read() as connection:
        for name in wanted:
            if not names.exists(connection, caller.project, name):
                raise NotFound(
                    "model_not_found",
                    f"Project {quoted(caller.project)} has no model {quoted(name)}. Give a name that has"
                    " runs.",
                )


def latest_baseline() -> date:
    return datetime.now(UTC).date() + _FURTHEST_BASELINE


def every(caller: Caller) -> AllModelSettings:
    with caller.database.read() as connection:
        return AllModelSettings([*names.settings(connection, caller.project).values()])


def change(caller: Caller, name: str, given: Mapping[str, Any]) -> ModelSettings:
    """What is not given stays as it is. An import gives `exported_at`."""
    values = {key: given[key] for key in ("baseline_from", "retired") if key in given}
    require_known(caller, [name])
    if (day := values.get("baseline_from")) and day > latest_baseline():
        raise Invalid(
            "invalid_field",
            f"`baseline_from` is {day}, and nothing would be judged until then. Give a day that is at most"
            f" {_FURTHEST_BASELINE.days} days ahead, or retire the model.",
        )
    if "exported_at" in given and _was_live(caller, name, times.microseconds(given["exported_at"])):
        values["resumed_at"] = times.now()
    with caller.database.write() as session:
        names.change_settings(session, caller.project, name, values)
        return names.settings(session, caller.project, [name]).get(name, ModelSettings(name))


def _was_live(caller: Caller, name: str, moment: int) -> bool:
    return any(not each.silences_at(moment) for each in staleness.of_name(caller, name).values())
