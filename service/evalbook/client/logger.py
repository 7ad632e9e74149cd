"""Logging from a training job, which server trouble must neither stop nor hold up."""

from __future__ import annotations

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalbook import settings
from evalbook.client.arguments import (
    BacktestArguments,
    Labels,
    LogArguments,
    TableArguments,
    awaiting_actuals,
    check_arguments,
    check_labels,
    labels_of,
    without_labels,
)
from evalbook.client.batches import OpenRun, PairBatch, run_result
from evalbook.client.integrations import spark
from evalbook.client.partitions import ColumnRoles, PartitionedRun
from evalbook.client.results import Run, Runs
from evalbook.client.spool.files import Spool
from evalbook.client.spool.outbox import Outbox
from evalbook.client.spool.uploads import Upload
from evalbook.client.transport import Refused, Transport
from evalbook.protocol import progress
from evalbook.protocol.frame import CONTENT_TYPE as FRAME_TYPE

if TYPE_CHECKING:
    from typing import Unpack  # Python 3.10 lacks them.


class Logger:
    """The part of the client that logs runs, and spools them when the server is in trouble."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        project: str | None = None,
        spool: str | os.PathLike[str] | None = None,
        strict: bool = False,
        timeout: float = 120,
    ) -> None:
        url = url or os.environ.get("EVALBOOK_URL") or f"http://127.0.0.1:{settings.PORT}"
        self.transport = Transport(url, token or os.environ.get("EVALBOOK_TOKEN"))
        self.project = project or os.environ.get("EVALBOOK_PROJECT") or None
        self.spool = (
            Path(spool or os.environ.get("EVALBOOK_SPOOL") or settings.data_folder() / "spool")
            .expanduser()
            .absolute()
        )
        self.strict = strict
        self.timeout = timeout

    def log(
        self,
        name: str,
        *,
        actual: Any = None,
        predicted: Any = None,
        strict: bool | None = None,
        **more: Unpack[LogArguments],
    ) -> Run:
        """When this returns, the run is on the server or durable in the spool folder.

        Without `actual`, its rows are pending until their actuals are posted for its `dataset`.
        """
        from evalbook.client.inputs import arrays  # Late, so that commands start without NumPy.

        check_arguments(more, LogArguments, "Params go in `params`, and other columns in `features`.")
        labels = labels_of(name, self.project, more)
        frame = arrays.to_frame(actual, predicted, more, labels)
        if actual is None:
            labels = awaiting_actuals(labels)
        arrays.check_whole_run(frame, labels.get("repeats") == "drop")
        return self.log_batches(labels, list(frame.batches()), strict)

    def log_backtest(
        self,
        cv: Any,
        *,
        train: Any = None,
        name: str | None = None,
        strict: bool | None = None,
        **more: Unpack[BacktestArguments],
    ) -> Runs:
        """Logs a run for each model of a cross-validation table. `train` and `season` give MASE and RMSSE.

        `name` is the run's name if there is one model, and otherwise a prefix for the models' names.
        """
        # Late, so that commands start without NumPy.
        from evalbook.client.integrations.backtests.runs import model_runs

        check_arguments(more, BacktestArguments)
        labels = labels_of(name or "backtest", self.project, more)
        if labels.get("repeats") == "drop":
            raise ValueError("repeats='drop' does not apply to a backtest. Remove the repeated rows first.")
        # Every model is checked before any is sent, so that a mistake logs nothing.
        runs = model_runs(cv, train, without_labels(more), labels)
        names = [name or run.model if len(runs) == 1 or not name else f"{name}-{run.model}" for run in runs]
        for each in names:
            check_labels({"name": each})
        return Runs(
            self.log_batches(labels | {"name": each, "dropped": run.dropped}, [*run.frame.batches()], strict)
            for each, run in zip(names, runs, strict=True)
        )

    def log_batches(self, labels: dict[str, Any], batches: Sequence[PairBatch], strict: bool | None) -> Run:
        title = f"Logging {labels['name']}"
        if len(batches) == 1:
            with progress.shown(title):
                body = batches[0].pack(labels)
                upload = Upload(uuid.uuid4().hex, labels["name"], "POST", "/runs", FRAME_TYPE, body=body)
                upload.project = labels.get("project")
                return run_result(labels, self._outbox(strict).post(upload)).served_by(self.transport)
        run = OpenRun(self._outbox(strict), labels)
        try:
            with progress.shown(title, len(batches), "batches") as work:
                for batch in work.each(batches):
                    run.add_batch(batch)
                return run._finish(force=False)  # One call waits for a stalled server only once.
        except Refused:
            run.discard()  # The caller logged one whole run, so no part of it may stay on the server.
            raise

    def open_run(
        self,
        name: str,
        *,
        key: str | None = None,
        rank: int = 0,
        world_size: int = 1,
        strict: bool | None = None,
        **labels: Unpack[Labels],
    ) -> OpenRun:
        """A run that takes batches. Processes that give one `key`, each with its `rank`, feed one run."""
        check_arguments(labels, Labels, "Arrays go to `add`, and params in `params`.")
        if not 0 <= rank < world_size or (world_size > 1 and not key):
            raise ValueError(
                "Several processes need one `key` for this evaluation, and each a rank below world_size."
            )
        return OpenRun(self._outbox(strict), labels_of(name, self.project, labels), key, rank, world_size)

    def log_spark(self, df: Any, name: str, **more: Unpack[TableArguments]) -> Run:
        """Logs a Spark DataFrame from its executors. Any failure raises, and leaves no run."""
        labels, roles = self._labels_and_roles(name, dict(more))
        names = spark.columns_to_log(df, roles)
        with PartitionedRun(self.transport, self._spool(), self.timeout, labels, roles) as run:
            return run.finish(spark.send(df, names, run))

    def open_partitioned(self, name: str, **more: Unpack[TableArguments]) -> PartitionedRun:
        """A run whose partitions are sent by tasks that may be retried. Use it in a `with` block."""
        labels, roles = self._labels_and_roles(name, dict(more))
        return PartitionedRun(self.transport, self._spool(), self.timeout, labels, roles)

    def _labels_and_roles(self, name: str, given: dict[str, Any]) -> tuple[dict[str, Any], ColumnRoles]:
        if not given.pop("strict", True):
            raise ValueError("A run in partitions cannot be spooled, so it is always strict. Leave that out.")
        check_arguments(given, TableArguments)
        labels, roles = labels_of(name, self.project, given), ColumnRoles.of(without_labels(given))
        return labels if "actual" in roles.named else awaiting_actuals(labels), roles

    def _outbox(self, strict: bool | None) -> Outbox:
        return Outbox(self.transport, self._spool(), self.strict if strict is None else strict, self.timeout)

    def _spool(self) -> Spool:
        return Spool(self.spool, self.transport.url)


def log(
    name: str,
    *,
    actual: Any = None,
    predicted: Any = None,
    url: str | None = None,
    token: str | None = None,
    strict: bool = False,
    **more: Unpack[LogArguments],
) -> Run:
    """Logs a run. Wrong arguments raise at once; server trouble raises only if `strict`."""
    return Logger(url, token).log(name, actual=actual, predicted=predicted, strict=strict, **more)


def log_backtest(
    cv: Any,
    *,
    train: Any = None,
    name: str | None = None,
    url: str | None = None,
    token: str | None = None,
    strict: bool = False,
    **more: Unpack[BacktestArguments],
) -> Runs:
    """Logs a run for each model of a cross-validation table. Mistakes raise before any is logged."""
    return Logger(url, token).log_backtest(cv, train=train, name=name, strict=strict, **more)


def log_spark(
    df: Any, name: str, *, url: str | None = None, token: str | None = None, **more: Unpack[TableArguments]
) -> Run:
    """Logs a Spark DataFrame from its executors. `actual`, `predicted` and other roles name its columns."""
    return Logger(url, token).log_spark(df, name, **more)


def open_partitioned(
    name: str, *, url: str | None = None, token: str | None = None, **more: Unpack[TableArguments]
) -> PartitionedRun:
    """Starts a run whose partitions are sent by the tasks of a cluster. Use it in a `with` block."""
    return Logger(url, token).open_partitioned(name, **more)


def open_run(
    name: str,
    *,
    key: str | None = None,
    rank: int = 0,
    world_size: int = 1,
    url: str | None = None,
    token: str | None = None,
    strict: bool = False,
    **labels: Unpack[Labels],
) -> OpenRun:
    """Starts a run that takes batches from an evaluation loop. Use it in a `with` block."""
    return Logger(url, token).open_run(
        name, key=key, rank=rank, world_size=world_size, strict=strict, **labels
    )
