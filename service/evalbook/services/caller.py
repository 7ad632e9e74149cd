"""Who is asking, as far as it decides what they may see."""

from dataclasses import dataclass, replace

from evalbook.errors import Forbidden, quoted
from evalbook.store.database import Database

DEFAULT_PROJECT = "default"


@dataclass(frozen=True)
class Caller:
    """Whoever a use case works for: the store they use, and the project in which names are looked up."""

    database: Database
    project: str = DEFAULT_PROJECT
    confined: bool = False  # To `project`, as a project's token is.

    def within(self, project: str | None) -> "Caller":
        if project is None or project == self.project:
            return self
        if self.confined:
            raise Forbidden(
                "wrong_project", f"This token is for project {quoted(self.project)} only. Use another token."
            )
        return replace(self, project=project)

    def sees(self, project: str | None) -> bool:
        return not self.confined or project == self.project
