"""Jobs log through a failing network, and the server must end up with what a perfect one would have given.

SPOOL_EXAMPLES=10000 runs it for longer.
"""

import logging
import os
import shutil
import tempfile
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from evalbook import Refused, Unreachable
from tests.support.flaky import Network

EXAMPLES = int(os.environ.get("SPOOL_EXAMPLES", "200"))

# Who logs: their token, the project that they name, and the project that this means.
JOBS = [
    ("a", None, "a"),
    ("a again", None, "a"),
    ("b", None, "b"),
    ("any", "a", "a"),
    ("any", None, "default"),
]
jobs = st.sampled_from(JOBS)
names = st.sampled_from(["net", "tree"])


@dataclass
class Logged:
    project: str
    name: str
    serial: int
    rows: int = 0
    writers: list = field(default_factory=list)  # Those that have not finished.


class Jobs(RuleBasedStateMachine):
    def __init__(self, app, tokens):
        super().__init__()
        self.network, self.tokens = Network(app), tokens
        self.folder = Path(tempfile.mkdtemp())
        self.reader = Network(app).client(self.folder / "unused", tokens["any"])
        self.suffix, self.serials = uuid.uuid4().hex, count(1)
        self.logged, self.order = [], defaultdict(list)
        self.now = 1_800_000_000.0
        self.clock = mock.patch.multiple("time", time=lambda: self.now, time_ns=lambda: int(self.now * 1e9))
        self.clock.start()

    def client(self, job, machine=0):
        return self.network.client(self.folder / str(machine), self.tokens[job[0]], job[1])

    def begin(self, job, name):
        self.logged.append(Logged(job[2], f"{name}-{self.suffix}", next(self.serials)))
        return self.logged[-1]

    def unfinished(self):
        return [run for run in self.logged if run.writers]

    @initialize(down=st.booleans())
    def start(self, down):
        self.network.down = down

    @rule()
    def outage_begins_or_ends(self):
        self.network.down = not self.network.down

    @rule(faults=st.lists(st.sampled_from(["ok", "dropped", "reply lost"]), min_size=1, max_size=6))
    def network_flickers(self, faults):
        self.network.down, self.network.faults = False, faults

    @rule(seconds=st.sampled_from([0.0156, -3600]))
    def clock_moves(self, seconds):
        self.now += seconds

    @rule(job=jobs, name=names, poisoned=st.sampled_from([False, False, False, True]))
    def log(self, job, name, poisoned):
        run = self.begin(job, name)
        run.rows = 1
        note = f"poison {run.serial}." if poisoned else None
        if note:
            self.network.poisoned = note.encode()
        healthy = not (self.network.down or self.network.faults or self.network.poisoned)
        result = self.client(job).log(run.name, actual=[1], predicted=[0], step=run.serial, note=note)
        self.order[run.project, run.name].append(run.serial)
        assert result.status in (["finished"] if healthy else ["finished", "spooled"])

    @rule(job=jobs, name=names, ranks=st.integers(1, 2))
    def open_run(self, job, name, ranks):
        """Each rank is on a machine of its own, with its own spool."""
        run = self.begin(job, name)
        shared = {"key": str(run.serial), "world_size": ranks, "step": run.serial}
        run.writers = [
            self.client(job, rank).open_run(run.name, rank=rank, **shared) for rank in range(ranks)
        ]
        if ranks == 1:  # Machines that cannot reach each other have no order between them.
            self.order[run.project, run.name].append(run.serial)
        for writer in run.writers:
            writer.add(actual=[1], predicted=[0])
            run.rows += 1

    @precondition(unfinished)
    @rule(data=st.data(), finish=st.booleans(), later=st.booleans())
    def go_on(self, data, finish, later):
        run = data.draw(st.sampled_from(self.unfinished()))
        writer = run.writers[data.draw(st.integers(0, len(run.writers) - 1))]
        if later:  # The pause after a failure is over.
            writer._outbox._backoff_until = 0
        if finish:
            run.writers.remove(writer)
            result = writer.finish()
            assert result.status != "refused"
            assert result.status != "finished" or (result.n, run.writers) == (run.rows, [])
        else:
            writer.add(actual=[1], predicted=[0])
            run.rows += 1

    @rule(job=jobs, machine=st.integers(0, 1))
    def sync(self, job, machine):
        assert self.client(job, machine).sync().refused == []

    @rule(job=jobs, name=names)
    def a_name_never_means_an_older_model(self, job, name):
        name = f"{name}-{self.suffix}"
        try:
            found = self.client(job).run(name)
        except (Refused, Unreachable):
            return
        ordered = self.order[job[2], name]
        done = [run.serial for run in self.logged if run.serial in ordered and not run.writers]
        assert found.step not in done[:-1]

    def teardown(self):
        try:
            self.network.down, self.network.faults, self.network.poisoned = False, [], None
            for machine in (1, 0):
                reports = [self.client(job, machine).sync() for job in (JOBS[2], JOBS[0], JOBS[4])]
                assert [report.refused for report in reports] == [[], [], []]
                assert reports[-1].waiting == 0
            for project in {job[2] for job in JOBS}:
                self.check(project)
        finally:
            self.clock.stop()
            shutil.rmtree(self.folder)

    def check(self, project):
        where = f"name = 'net-{self.suffix}' or name = 'tree-{self.suffix}'"
        stored = sorted(self.reader.runs(where, project=project), key=lambda run: run.version)
        assert sorted((run.step, run.name, run.status, run.n) for run in stored) == [
            (run.serial, run.name, "open" if run.writers else "finished", run.rows)
            for run in self.logged
            if run.project == project
        ]
        for name in {run.name for run in stored}:
            ordered = self.order[project, name]
            assert [run.step for run in stored if run.step in ordered] == ordered


def test_runs_arrive_once_whole_in_order_and_in_their_own_project(lite, caplog):
    caplog.set_level(logging.ERROR, "evalbook")
    network = Network(lite.app)
    projects = {"a": "a", "a again": "a", "b": "b", "any": None}
    tokens = {name: network.token(project) for name, project in projects.items()}
    run_state_machine_as_test(
        lambda: Jobs(network.app, tokens), settings=settings(max_examples=EXAMPLES, stateful_step_count=14)
    )
