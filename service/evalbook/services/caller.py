"""Who is asking, as far as it decides what they may see."""

from collections.abc import MutableMapping
from dataclasses import dataclass, field, replace
from typing import Any

from evalbook.errors import Forbidden, quoted
from evalbook.metrics.registry import BUILT_IN, Catalogue
from evalbook.services import definitions
from evalbook.store.database import Database

DEFAULT_PROJECT = "default"


@dataclass(frozen=True)
class Caller:
    """Whoever a use case works for: the store they use, and the project in which names are looked up.

    It lasts for one request or job, and reads a project's metrics once, so all parts of an answer agree.
    """

    database: Database
    project: str = DEFAULT_PROJECT
    confined: bool = False  # To `project`, as a project's token is.
    token_name: str | None = None
    # Names are looked up, and runs listed, among those of this split and dataset. None means any.
    split: str | None = None
    dataset: str | None = None

    own_metrics_exist: bool = True  # False spares reading them, if no project has any.
    # These two are shared with the callers that are narrowed from this one.
    run_projects: list[str] = field(default_factory=list)  # Of the runs that it has named so far.
    _catalogues: dict[str, Catalogue] = field(default_factory=dict)

    @property
    def metrics(self) -> Catalogue:
        """An id reaches a run in any project, so the first run that is named decides whose metrics hold."""
        return self.metrics_of(self.run_projects[0] if self.run_projects else self.project)

    def metrics_of(self, project: str) -> Catalogue:
        if not self.own_metrics_exist:
            return BUILT_IN
        if project not in self._catalogues:
            self._catalogues[project] = definitions.latest(self.database, project)
        return self._catalogues[project]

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
