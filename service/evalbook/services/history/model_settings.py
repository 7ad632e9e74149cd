"""What users set for a model: the day of its baseline, and whether it is retired."""

from collections.abc import Mapping
from typing import Any

from evalbook import times
from evalbook.domain.models import AllModelSettings, ModelSettings
from evalbook.errors import NotFound, quoted
from evalbook.services.caller import Caller
from evalbook.services.history import staleness
from evalbook.store import names


def every(caller: Caller) -> AllModelSettings:
    with caller.database.read() as connection:
        return AllModelSettings([*names.settings(connection, caller.project).values()])


def change(caller: Caller, name: str, given: Mapping[str, Any]) -> ModelSettings:
    """What is not given stays as it is. An import gives `exported_at`."""
    values = {key: given[key] for key in ("baseline_from", "retired") if key in given}
    if "exported_at" in given and _was_live(caller, name, times.microseconds(given["exported_at"])):
        values["resumed_at"] = times.now()
    with caller.database.write() as session:
        if not names.exists(session, caller.project, name):
            raise NotFound(
                "model_not_found",
                f"Project {quoted(caller.project)} has no model {quoted(name)}. Give a name that has runs.",
            )
        names.change_settings(session, caller.project, name, values)
        return names.settings(session, caller.project, [name]).get(name, ModelSettings(name))


def _was_live(caller: Caller, name: str, moment: int) -> bool:
    return any(not each.silences_at(moment) for each in staleness.of_name(caller, name).values())
