"""Finds the run that a reference means, and the id that an imported run or post gets."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import ParamSpec, TypeVar

from evalbook import concurrency
from evalbook.domain.digests import digest
from evalbook.domain.run import Run
from evalbook.errors import Conflict, Mixed, NotFound, Problem, listed, nearest, quoted
from evalbook.protocol import splits
from evalbook.services.caller import Caller
from evalbook.store import aliases, names, revisions, runs
from evalbook.store.database import Reader

_ID = re.compile(r"[0-9a-f]{32}")
_ID_OF_ALL = re.compile(r"([0-9a-f]{32})@all(-dataset)?")
_VERSION = re.compile(r"[0-9]{1,18}")
_DELETIONS_OUTLASTED = 10

Asked = ParamSpec("Asked")
Answer = TypeVar("Answer")


@dataclass
class _Attempt:
    """One try at answering a question."""

    found: set[str] = field(default_factory=set)  # The ids of the runs that it has resolved.
    overtaken: bool = False  # By the deletion of a run that it was reading.


_attempt: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)


class MeansAll(Conflict):
    """For `name@all`, which only a use case that can read a table of runs goes on with."""

    def __init__(self, run: Run, split: str | None, dataset: str | None) -> None:
        super().__init__(
            "not_one_run",
            f"{quoted(run.name + '@all')} stands for all runs of its name, so it cannot be edited, pinned or"
            f" deleted. Name one run, such as {quoted(run.reference)}.",
        )
        self.run, self.split, self.dataset = run, split, dataset


def id_of_all(run: Run, on_its_dataset: bool) -> str:
    """For the runs of this one's name and split. Like a run's id, it needs no project and fits in a path."""
    return f"{run.id}@all{'-dataset' if on_its_dataset else ''}"


def resolve(caller: Caller, reference: str, revision: int | None = None) -> Run:
    attempt = _attempt.get() or _Attempt()
    with caller.database.read() as reader:
        run = None if "\0" in reference else _match(reader, caller, reference)
        if run is None and "\0" not in reference and (meant := _match_all(reader, caller, reference)):
            _work_on(caller, meant.run.project)
            raise meant
        if run is None:
            raise gone() if reference in attempt.found else _not_found(reader, caller, reference)
        attempt.found.add(run.id)
        found = run if revision is None else revisions.as_it_was(reader, run, revision)
    if found is None:
        raise NotFound(
            "revision_not_found",
            f"{quoted(run.reference)} has no revision {revision}. Its latest is {run.revision}.",
        )
    _work_on(caller, found.project)
    return found


def _work_on(caller: Caller, project: str) -> None:
    caller.run_projects.append(project)
    concurrency.work_for(caller.run_projects[0])


def finished(caller: Caller, reference: str, revision: int | None = None) -> Run:
    run = resolve(caller, reference, revision)
    if run.status != "finished":
        raise Conflict("run_open", f"{quoted(run.reference)} is still open. Finish it first.")
    return run


def to_judge(caller: Caller, reference: str) -> Run:
    """For a verdict, which must not come to rest on training data because that was logged last."""
    run = finished(caller, reference)
    on_train = run.labels.split in splits.spellings(splits.TRAIN)
    if on_train and reference == run.name and caller.split is None and caller.dataset is None:
        with caller.database.read() as reader:
            others = set(runs.splits_of(reader, run.project, run.name)) - {*splits.spellings(splits.TRAIN)}
        if others:
            raise Mixed(
                "ambiguous_split",
                f"The latest version of {quoted(run.name)} is on its training data, and it also has runs on"
                f" {listed(sorted(others))}. Say which to judge, as in split={min(others)}.",
                "split",
                sorted(others),
            )
    return run


def gone() -> NotFound:
    if attempt := _attempt.get():
        attempt.overtaken = True
    return NotFound("run_not_found", "The run has just been deleted. Choose another.")


def despite_deletions(ask: Callable[Asked, Answer]) -> Callable[Asked, Answer]:
    """Asks again if a run is deleted under the question, since its name now means the version before.

    An answer is dropped too, since a page or a board may have left out the part that failed.
    """

    @wraps(ask)
    def asking(*values: Asked.args, **named: Asked.kwargs) -> Answer:
        for _ in range(_DELETIONS_OUTLASTED):
            attempt = _Attempt()
            token = _attempt.set(attempt)
            try:
                answer = ask(*values, **named)
                if not attempt.overtaken:
                    return answer
            except Problem:
                if not attempt.overtaken:
                    raise
            finally:
                _attempt.reset(token)
        return ask(*values, **named)

    return asking


def still_there(run: Run | None) -> Run:
    """For a run that was found before, and has been read again."""
    if run is None:
        raise gone()
    return run


def _match(reader: Reader, caller: Caller, reference: str) -> Run | None:
    if _ID.fullmatch(reference) and (run := runs.by_id(reader, reference)) and caller.sees(run.project):
        return run
    narrowing = runs.on(caller.split, caller.dataset)
    if run := runs.latest(reader, caller.project, reference, narrowing):
        return run
    name, at, suffix = reference.rpartition("@")
    if at and suffix == "previous" and (run := runs.latest(reader, caller.project, name, narrowing)):
        same_split = runs.on(run.labels.split or "", None)
        return runs.latest(reader, caller.project, name, [*narrowing, *same_split], back=1)
    if at and _VERSION.fullmatch(suffix):
        run = runs.by_version(reader, caller.project, name, int(suffix))
        if run and run.status == "finished":
            return run
    return aliases.run(reader, caller.project, reference[1:]) if reference.startswith("@") else None


def _match_all(reader: Reader, caller: Caller, reference: str) -> MeansAll | None:
    id = _ID_OF_ALL.fullmatch(reference)
    if id and (run := runs.by_id(reader, id[1])) and caller.sees(run.project) and run.status == "finished":
        return MeansAll(run, run.labels.split or "", (run.labels.dataset or "") if id[2] else None)
    name, _, suffix = reference.rpartition("@")
    narrowing = runs.on(caller.split, caller.dataset)
    if suffix == "all" and (run := runs.latest(reader, caller.project, name, narrowing)):
        return MeansAll(run, caller.split, caller.dataset)
    return None


def _not_found(reader: Reader, caller: Caller, reference: str) -> NotFound:
    known = [
        *names.in_use(reader, caller.project, 300),
        *(f"@{a}" for a in aliases.in_project(reader, caller.project)),
    ]
    close = None if _ID.fullmatch(reference) else nearest(reference, known)
    fix = "Check the name and `project`, or use the run's id."
    name = reference if close == reference else reference.rpartition("@")[0]
    if name and "\0" not in name and (latest := runs.latest(reader, caller.project, name)):
        fix = f"The latest finished version is {quoted(latest.reference)}. List the runs to see the others."
    elif name in known:
        fix = "It is still open: finish it, or use its id."
    elif close:
        fix = f"Did you mean {quoted(close)}?"
    narrowing = {"split": caller.split, "dataset": caller.dataset}
    among = "".join(f", {label} {quoted(value)}" for label, value in narrowing.items() if value is not None)
    return NotFound(
        "run_not_found",
        f"No run matches {quoted(reference)} in project {quoted(caller.project)}{among}. {fix}",
    )


def restored_id(
    caller: Caller, exported: str, project: str, project_of: Callable[[str], str | None]
) -> str | None:
    """The id that it has in the project already, or else a free one. `project_of` says who holds an id."""
    derived = digest([exported, project])
    holders = {id: project_of(id) for id in (exported, derived)}
    # Whether an id is taken says something about other projects, so a confined caller never finds out.
    allowed = [derived] if caller.confined else [exported, derived]
    own = [id for id in holders if holders[id] == project]
    return next(iter(own or [id for id in allowed if holders[id] is None]), None)
