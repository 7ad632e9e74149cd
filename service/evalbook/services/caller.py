"""Who is asking, as far as it decides what they may see."""

from collections.abc import MutableMapping
from dataclasses import dataclass, replace
from typing import Any

from evalbook.errors import Forbidden, quoted
from evalbook.store.database import Database

DEFAULT_PROJECT = "default"


@dataclass(frozen=True)
class Caller:
    """Whoever a use case works for: the store they use, and the project in which names are looked up."""

    database: Database
    project: str = DEFAULT_PROJECT
    confined: bool = False  # To `project`, as a project's token is.
    token_name: str | None = None
    # Names are looked up, and runs listed, among those of this split and dataset. None means any.
    split: str | None = None
    dataset: str | None = None

    def within(self, project: str | None) -> "Caller":
        if project is None or project == self.project:
            return self
        if self.confined:
            raise Forbidden(
                "wrong_project", f"This token is for project {quoted(self.project)} only. Use another token."
            )
        return replace(self, project=project)

    def narrowed(self, given: MutableMapping[str, Any]) -> "Caller":
        """Takes `project`, `split` and `dataset` out of a request's values."""
        caller = self.within(given.pop("project", None))
        narrowing = {name: given.pop(name) for name in ("split", "dataset") if name in given}
        return replace(caller, **narrowing) if narrowing else caller

    def sees(self, project: str | None) -> bool:
        return not self.confined or project == self.project
