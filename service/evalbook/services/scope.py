"""What a call may see."""

from dataclasses import dataclass, replace
from typing import Any

from evalbook.errors import Forbidden, quoted
from evalbook.store.database import Database

Document = dict[str, Any]

DEFAULT_PROJECT = "default"


@dataclass(frozen=True)
class Scope:
    database: Database
    project: str = DEFAULT_PROJECT
    confined: bool = False  # To `project`, as a project's token is.

    def within(self, project: str | None) -> "Scope":
        if project is None or project == self.project:
            return self
        if self.confined:
            raise Forbidden(
                "wrong_project", f"This token is for project {quoted(self.project)} only. Use another token."
            )
        return replace(self, project=project)

    def sees(self, project: str | None) -> bool:
        return not self.confined or project == self.project
