"""Lists and discards what waits in a spool, and stops questions whose answers it would change."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from evalbook.client.retries import WaitAndRetry
from evalbook.client.spool import files
from evalbook.client.spool.delivery import HELD_ADVICE, Deliverer
from evalbook.client.spool.files import Spool
from evalbook.client.spool.outbox import logger
from evalbook.client.spool.uploads import Upload, posts_of
from evalbook.client.transport import EvalbookError, Refused


@dataclass
class SpooledRun:
    """One run's files, and the row that describes it."""

    paths: list[Path]
    upload: Upload | None  # None if it is damaged.
    row: dict[str, Any]


class Backlog:
    """What one server's part of a spool holds."""

    def __init__(self, spool: Spool, policy: WaitAndRetry) -> None:
        self._spool = spool
        self._url = policy.transport.url
        self._deliverer = Deliverer(spool, policy)
        self._answers = True

    def runs(self, name: str | None = None) -> list[SpooledRun]:
        """Oldest first."""
        aside, found = set(self._spool.refused()), []
        for paths in files.by_run([*self._spool.waiting(name), *aside]):
            upload = files.peek(paths[0])
            if name and not (upload and upload.name == name):
                continue
            with suppress(FileNotFoundError):  # Another process has delivered it.
                logged = datetime.fromtimestamp(paths[0].stat().st_mtime, timezone.utc)
                state, reason = self._state(paths[0], aside)
                row = {
                    "name": upload and upload.name,
                    "logged_at": logged.isoformat(timespec="seconds"),
                    "state": state,
                    "project": upload and upload.project,
                    "token_id": (upload and upload.token_id) or None,
                    "url": self._spool.url,
                    "reason": reason,
                }
                found.append(SpooledRun(paths, upload, row))
        return found

    def own_runs(self, name: str, project: str | None) -> list[SpooledRun]:
        """Leaves out those of other projects, and any that only a server which is down could place."""
        own = []
        for run in self.runs(name):
            with suppress(EvalbookError):
                if self._deliverer.may_be_for(run.upload, project):
                    own.append(run)
        return own

    def discard(self, runs: list[SpooledRun]) -> None:
        for run in runs:
            # Last first: a finish that outlived its batches would be delivered.
            for path in reversed(run.paths):
                self._spool.discard(path)

    def check_is_latest(self, reference: str, project: str | None) -> None:
        """Raises if the server would answer about an older model than the last one logged here."""
        for name in dict.fromkeys(
            [reference, reference.removesuffix("@previous"), reference.removesuffix("@all")]
        ):
            older = f"so {reference!r} would mean an older one"
            if self._deliverer.is_waiting(name, project):
                raise Refused(
                    409,
                    "run_spooled",
                    f"A run of {name!r} still waits in the spool, {older}. Run `evalbook sync` first, or give"
                    " a version or an id." + self._advice_if_held(name),
                )
            if paths := self._deliverer.newest_refused(name, project):
                raise Refused(
                    409,
                    "run_refused",
                    f"The newest run of {name!r} was refused, {older}. {files.reason_for(paths[0])} Log it"
                    " again, give a version or an id, or run `evalbook sync --name NAME` with"
                    " --retry-refused or --discard.",
                )
            self._warn_of_other_addresses(name, f"{reference!r} means an older run")

    def _advice_if_held(self, name: str) -> str:
        held = any(self._deliverer.why_held(queue.parent) for queue in self._spool.queues_of(name))
        return f" {HELD_ADVICE}" if held else ""

    def check_actuals_arrived(self, dataset: str, project: str | None) -> None:
        """Raises if the server's numbers on this dataset lack actuals that were posted here."""
        name = posts_of(dataset)
        if self._deliverer.is_waiting(name, project):
            raise Refused(
                409,
                "actuals_spooled",
                f"A post of actuals for {dataset!r} still waits in the spool, so the numbers would be out of"
                " date. Run `evalbook sync` first." + self._advice_if_held(name),
            )
        ways = f"run `evalbook sync --name {shlex.quote(name)}` with --retry-refused or --discard."
        if paths := self._deliverer.newest_refused(name, project):
            raise Refused(
                409,
                "actuals_refused",
                f"The newest post of actuals for {dataset!r} was refused, so the numbers would be out of"
                f" date. {files.reason_for(paths[0])} Post it again, or {ways}",
            )
        # A later post need not hold the rows of one that was refused.
        refused = filter(None, map(files.peek, self._spool.refused()))
        if any(each.name == name and self._deliverer.may_be_for(each, project) for each in refused):
            logger.warning(f"An earlier post of actuals for {dataset!r} was refused. To settle it, {ways}")
        self._warn_of_other_addresses(name, "the numbers are out of date")

    def datasets_with_posts(self) -> set[str]:
        uploads = [*self._samples(), *map(files.peek, self._spool.refused())]
        return {upload.dataset for upload in uploads if upload and upload.dataset}

    def warn_of_posts(self, datasets: Iterable[str | None], project: str | None) -> None:
        for dataset in filter(None, set(datasets)):
            try:
                self.check_actuals_arrived(dataset, project)
            except Refused as refusal:
                logger.warning("%s", refusal)

    def warn_of_any(self) -> None:
        """Only the server can tell what a search matches, so any run that waits may be missing from it."""
        if any(not upload.dataset for upload in self._samples()):
            logger.warning("Runs wait in the spool, and a search does not find them. Run `evalbook sync`.")

    def _samples(self) -> Iterator[Upload]:
        """One upload of each name that waits."""
        queues = self._spool.queues(self._spool.project_folders())
        return filter(None, (self._spool.sample([queue]) for queue in queues))

    def _warn_of_other_addresses(self, name: str, effect: str) -> None:
        root = self._spool.folder.parent
        for url in files.servers(root):
            if not files.same_server(url, self._url) and Spool(root, url).queues_of(name):
                logger.warning(
                    f"{name!r} waits in the spool for {url}. If that server is now at {self._url},"
                    f" {effect} until you run"
                    f" `evalbook sync --url {self._url} --moved-from {url}`."
                )

    def _state(self, path: Path, aside: set[Path]) -> tuple[str, str | None]:
        if path in aside:
            return "refused", files.reason_for(path)
        try:
            if self._answers and (reason := self._deliverer.why_held(path.parents[1])):
                return "held", reason
        except EvalbookError:
            self._answers = False
        return "waiting", None
