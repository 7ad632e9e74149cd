"""Takes what waits in the spool to the server: each run to its own project, and each name in order."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from evalbook.client.retries import RetryPolicy, Stalled
from evalbook.client.spool import files as files
from evalbook.client.spool.files import Spool
from evalbook.client.spool.uploads import Sender, Upload, expect
from evalbook.client.transport import EvalbookError, Refused, Request, Unreachable
from evalbook.protocol import progress

HELD_ADVICE = (
    "`evalbook sync --list` shows what is in the spool. `evalbook sync --name NAME --adopt --project PROJECT`"
    " makes held runs the latest versions there, and `evalbook sync --name NAME --discard` deletes them."
)

_NAMES_AT_A_TIME = 200
_BACKOFF_SECONDS = 30

# By queue, when `deliver_some` will next try a name whose first run failed.
_backoff_until: dict[Path, float] = {}


@dataclass
class Delivery:
    """What a pass over the spool did."""

    delivered: int = 0
    refused: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)  # Why some runs stay, though the server answers.
    waiting: int = 0  # The runs that stay, for whatever reason.
    trouble: str | None = None


class Deliverer:
    """One pass over a server's spool, with one caller's token. It is safe beside other processes."""

    def __init__(self, spool: Spool, policy: RetryPolicy) -> None:
        self.report = Delivery()
        self._spool = spool
        self._policy = policy
        self._sender = Sender(policy)
        self._projects: dict[Path, str | None] = {}  # By project folder, if this caller may deliver it.
        self._held: dict[Path, Refused] = {}  # The other project folders, with the reason.
        self._adopt_into: str | None = None
        self._out_of_order = False  # Whether later runs of a name may have reached the server first.
        self._destinations: dict[tuple[str | None, str | None], str | None] = {}

    def deliver_all(
        self,
        *,
        retry_refused: bool = False,
        adopt: bool = False,
        project: str | None = None,
        name: str | None = None,
    ) -> Delivery:
        """With `adopt`, runs whose project nobody can tell go to `project`, or else to the token's."""
        self._out_of_order = retry_refused or adopt
        if retry_refused:
            self._spool.bring_back(name)
        try:
            if adopt:
                self._adopt_into = self._own_project(project)
            with progress.shown("Delivering", len(self._spool.waiting(name)), "spooled files") as work:
                self._deliver_names(self._queues(name), float("inf"), work.advance)
        except EvalbookError as trouble:
            self.report.trouble = str(trouble)
        self.report.held += [refusal.detail for refusal in self._held.values()]
        self.report.waiting = len(files.by_run(self._spool.waiting(name)))
        return self.report

    def deliver_some(self, seconds: float, but: str) -> None:
        """Delivers other names than `but` for a while, as a job does before it sends its own run."""
        now, own = time.monotonic(), self._spool.queues_of(but)
        due = (queue for queue in self._queues() if queue not in own and _backoff_until.get(queue, 0) <= now)
        self._deliver_names(islice(due, _NAMES_AT_A_TIME), now + seconds)

    def deliver_name(self, name: str) -> None:
        """Raises unless everything under this name that the caller may deliver has left the spool."""
        for path in files.in_order(self._queues(name)):
            self._deliver(path)

    def is_waiting(self, name: str, project: str | None) -> bool:
        """Whether a run of this name waits for this project, or may do."""
        for queue in self._spool.queues_of(name):
            if self._may_deliver(queue.parent):
                ours = self._own_project(project)
                theirs = self._projects[queue.parent]
                if theirs == ours or None in (theirs, ours):
                    return True
            elif (refusal := self._held.get(queue.parent)) and refusal.code == "project_unknown":
                return True
        return False

    def why_held(self, folder: Path) -> str | None:
        """Why this caller may not deliver a project folder, or None if it may."""
        return None if self._may_deliver(folder) or folder not in self._held else self._held[folder].detail

    def may_be_for(self, upload: Upload | None, project: str | None) -> bool:
        """Whether the upload is for this project, by default the token's, or nobody can tell."""
        token_id = self._policy.transport.token_id
        if upload is None or (upload.project, upload.token_id) == (project, token_id):
            return True
        if upload.project and project:
            return upload.project == project
        try:
            theirs, ours = self._project_for(upload.project, upload.token_id), self._own_project(project)
        except Refused as refusal:
            if refusal.code != "wrong_project":
                raise
            return False
        return theirs == ours or None in (theirs, ours)

    def newest_refused(self, name: str, project: str | None) -> list[Path]:
        """What was refused under this name for this project, with no later run since."""
        paths = self._spool.newest_refused(name)
        return [path for path in paths if self.may_be_for(files.peek(path), project)]

    def note_arrival(self, name: str, project: str | None) -> None:
        """The name's newest run is on the server now, so what was refused before no longer stops a gate."""
        with suppress(OSError, EvalbookError):
            for path in self.newest_refused(name, project):
                self._spool.mark_followed(path, name)

    def _queues(self, name: str | None = None) -> Iterator[Path]:
        if name:
            return (queue for queue in self._spool.queues_of(name) if self._may_deliver(queue.parent))
        return self._spool.queues(filter(self._may_deliver, self._spool.project_folders()))

    def _deliver_names(
        self, queues: Iterator[Path], deadline: float, each_done: Callable[[], None] = lambda: None
    ) -> None:
        # A name can be in several folders that mean one project, so its queues are merged.
        names = {queue.name for queue in queues}
        backlog = [list(files.in_order(folder / name for folder in self._projects)) for name in names]
        held: set[tuple[str | None, str]] = set()
        for paths in sorted(filter(None, backlog), key=lambda paths: paths[0].name):
            for path in paths:
                name = (self._projects[path.parents[1]], path.parent.name)
                if name in held:
                    continue
                if time.monotonic() > deadline:
                    return
                try:
                    self._deliver(path)
                    each_done()
                except Stalled:
                    raise
                except Unreachable as failure:
                    ready = self._policy.server_is_ready()
                    if ready or failure.retry_after:
                        _backoff_until[path.parent] = time.monotonic() + _BACKOFF_SECONDS
                    if not ready:
                        raise Stalled(str(failure)) from failure
                    held.add(name)  # The server is well, so the fault is this run's.
                    self.report.held.append(str(failure))

    def _deliver(self, path: Path) -> None:
        if not (upload := self._read(path)):
            return
        if upload.opening and (reason := self._spool.refusal(upload.key)):
            self._spool.set_aside(path, reason)  # The run was reported with its first refused part.
        else:
            self._send(path, upload)

    def _read(self, path: Path) -> Upload | None:
        """None if the file is gone, or is damaged and so has been set aside."""
        try:
            return files.read(path)
        except FileNotFoundError:
            return None
        except files.DAMAGE:
            self._set_aside(path, path.name, "The file is damaged.")
            return None

    def _send(self, path: Path, upload: Upload) -> None:
        project = self._projects[path.parents[1]]
        try:
            reply = self._sender.send(upload, project)
        except Unreachable as failure:
            later = "posts" if upload.dataset else "versions"
            failure.args = (f"{upload.name}: {failure} Its later {later} wait behind {path}.",)
            raise
        except Refused as refusal:
            if refusal.status in (401, 403):  # That is about this caller, and not about the run.
                raise
            self._set_aside(path, upload.name, refusal.detail)
            return
        self._spool.remove(path)
        if upload.method == "POST":  # Runs are counted, and each ends with one POST.
            self.report.delivered += 1
            self.note_arrival(upload.name, reply.get("project", project))
            if self._out_of_order and reply.get("version"):
                self._warn_if_older(reply)

    def _warn_if_older(self, run: dict[str, Any]) -> None:
        query = {"run": f"{run['name']}@previous", "project": run["project"]}
        with suppress(EvalbookError):
            before = self._policy.call(Request("GET", "/resolve", query))
            if _evaluated(before) > _evaluated(run):
                newer = f"{before['name']}@{before['version']}"
                logging.getLogger("evalbook").warning(
                    f"{run['name']!r} now means {run['name']}@{run['version']}, which was evaluated before"
                    f" {newer}. To judge the newer model, give {newer}, or rename the older one."
                )

    def _set_aside(self, path: Path, name: str, reason: str) -> None:
        self.report.refused.append(
            f"{name}: {reason} It is set aside as {self._spool.set_aside(path, reason)}."
        )

    def _may_deliver(self, folder: Path) -> bool:
        if folder not in self._projects and folder not in self._held:
            sample = self._spool.sample(self._spool.queues([folder]))
            if sample is None:
                for path in files.in_order(self._spool.queues([folder])):
                    self._read(path)  # Only damaged files are left, which this sets aside.
                return False
            try:
                self._projects[folder] = self._project_of(sample, folder)
            except Refused as refusal:
                if refusal.code not in ("wrong_project", "project_unknown"):
                    raise
                self._held[folder] = refusal
        return folder in self._projects

    def _project_of(self, upload: Upload, folder: Path) -> str | None:
        """The project to deliver to. None leaves it to the token, which the run was then logged with."""
        if self._adopt_into and not upload.project and not upload.token_id:
            return self._adopt_into
        try:
            project = self._project_for(upload.project, upload.token_id)
        except Refused as refusal:
            if refusal.code != "wrong_project":
                raise
            whose = repr(upload.project or "default")
            if upload.token_id and not upload.project:  # The server does not tell one project of another.
                whose = f"that of the token {upload.token_id}"
            detail = f"The runs in {folder} are for another project, {whose}. Sync with a token for it."
            if not upload.project and not upload.token_id:
                detail += f" They name none, so this project can adopt them. {HELD_ADVICE}"
            raise refusal.reworded(detail) from None
        if project or upload.token_id == self._policy.transport.token_id:
            return project
        if self._adopt_into:
            return self._adopt_into
        raise Refused(
            409,
            "project_unknown",
            f"The runs in {folder} name no project, and no token that the server knows. {HELD_ADVICE}",
        )

    def _own_project(self, project: str | None) -> str | None:
        """The project that the caller named, or else that of its token."""
        return project or self._project_for(None, self._policy.transport.token_id)

    def _project_for(self, project: str | None, token_id: str | None) -> str | None:
        """The project that such a run belongs to, as the server says."""
        if not project and token_id == "":
            project = "default"
        if (project, token_id) in self._destinations:
            return self._destinations[project, token_id]
        request = Request("GET", "/destination", {"project": project, "token_id": token_id or None})
        found: str | None = expect("project", self._policy.call(request))["project"]
        self._destinations[project, token_id] = found
        return found


def _evaluated(run: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(run["evaluated_at"].replace("Z", "+00:00"))  # Python 3.10 reads no Z.
