"""Seeded lives of two models. After each step, every answer equals a plain calculation on their rows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import count

import numpy as np
import pandas as pd
import pytest

from evalbook import Client
from evalbook.cli.export import folder, restoring
from tests.support.server import Server

STEPS = 55
SEED = 1  # Every kind of step changes something in its life.
FIRST_DAY = date(2026, 1, 5)
NAMES = ("eta", "shadow")
DATASET = "deliveries"
ROWS_A_DAY = 6
KEY = ["id", "day"]


@dataclass
class Logged:
    name: str
    version: int
    rows: pd.DataFrame  # With the actuals that it came with.
    sha: str
    replaces: bool = True
    pruned: bool = False
    in_totals: Collection[str] = ()  # The ids that counted when it was pruned.


@dataclass
class Expected:
    """What the manual says, in pandas. A pruned run stays here, with the actuals that it had."""

    runs: list[Logged] = field(default_factory=list)
    posts: list[dict[str, float]] = field(default_factory=list)
    pruned_before: dict[str, date] = field(default_factory=dict)

    def stored(self, name=None):
        return [run for run in self.runs if not run.pruned and name in (None, run.name)]

    def posted(self):
        return {id: value for post in self.posts for id, value in post.items()}

    def rows_of(self, run):
        actual = run.rows.actual if run.pruned else run.rows.id.map(self.posted()).fillna(run.rows.actual)
        labels = {"version": run.version, "sha": run.sha, "replaces": run.replaces, "pruned": run.pruned}
        return run.rows.assign(
            actual=actual.astype(float), in_totals=run.rows.id.isin(run.in_totals), **labels
        )

    def table(self, name, sha=None, with_pruned=False):
        """A row goes if a later run that replaces has its key."""
        chosen = [run for run in self.runs if run.name == name and (run.pruned or sha in (None, run.sha))]
        rows = pd.concat([self.rows_of(run) for run in chosen], ignore_index=True)
        latest = rows.version.where(rows.replaces).groupby([rows.id, rows.day]).transform("max")
        rows = rows[~(rows.version < latest) & ~rows.pruned | with_pruned & rows.in_totals]
        return rows.assign(error=(rows.predicted - rows.actual).abs())


class Machine:
    def __init__(self, url, seed, scratch):
        self.url, self.seed, self.scratch = url, seed, scratch
        self.rng, self.expected, self.days = np.random.default_rng(seed), Expected(), 0
        self.projects = (f"life-{seed}-{number}" for number in count())
        self.client = Client(url, project=next(self.projects), strict=True)
        self.truth = {}

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def orders(self, days):
        rows = [
            (f"o{day}-{row}", FIRST_DAY + timedelta(int(day)), ("north", "south")[row % 2])
            for day in days
            for row in range(ROWS_A_DAY)
        ]
        for id, *_ in rows:
            self.truth.setdefault(id, float(self.rng.integers(20, 60)))
        return pd.DataFrame(rows, columns=[*KEY, "region"])

    def log(self, name, days, lacking=0):
        rows = self.orders(days).sample(frac=1, random_state=self.rng).iloc[lacking:]
        rows = rows.assign(predicted=rows.id.map(self.truth) + self.rng.integers(-9, 10, len(rows)))
        if rows.day.min() < self.expected.pruned_before.get(name, FIRST_DAY):
            refused = Client(self.url, project=self.client.project).log(name, **self.arguments(rows))
            assert refused.status == "refused"
            return "refused"
        # Some runs bring their actuals, as they were before any correction.
        sha, own = self.pick("abc"), {"actual": rows.id.map(self.truth)} if self.rng.random() < 0.2 else {}
        run = self.client.log(name, params={"sha": sha}, **own, **self.arguments(rows))
        self.expected.runs.append(
            Logged(name, run.version, rows.assign(actual=own.get("actual", np.nan)), sha)
        )
        return f"{name}@{run.version} on days {list(days)}, lacking {lacking}", *own

    def arguments(self, rows):
        return {
            "predicted": rows.predicted,
            "id": rows.id,
            "time": np.array(list(rows.day), dtype="M8[D]"),
            "features": {"region": rows.region},
            "dataset": DATASET,
            "evaluated_at": f"{FIRST_DAY + timedelta(self.days)}T00:00:00Z",
        }

    def daily(self):
        self.days += 1
        return self.log("eta", [self.days - 1]), self.log("shadow", [self.days - 1], self.rng.integers(3))

    def rerun(self):
        return self.log(self.pick(NAMES), [self.rng.integers(self.days)], self.rng.integers(3))

    def backfill(self):
        first = self.rng.integers(self.days)
        return self.log(self.pick(NAMES), range(first, min(first + 4, self.days)), self.rng.integers(3))

    def post(self):
        """For a few days, or for tomorrow, whose runs have yet to come."""
        posted = self.expected.posted()
        ids = [id for id in self.orders(range(self.days + 1)).id if id not in posted and self.is_open(id)]
        values = {id: self.truth[id] for id in ids[:20] if self.rng.random() < 0.8}
        return self.send(values)

    def correct(self):
        posted = self.expected.posted()
        ids = [id for id in posted if self.is_open(id) and self.rng.random() < 0.2]
        return self.send({id: posted[id] + self.pick([-1, 1]) for id in ids}, correct=True)

    def is_open(self, id):
        """Pruning takes posted actuals away, so later posts keep to the days that no name has pruned."""
        day = FIRST_DAY + timedelta(int(id[1:].split("-")[0]))
        return day >= max(self.expected.pruned_before.values(), default=FIRST_DAY)

    def send(self, values, **options):
        if values:
            self.client.actuals(DATASET, id=list(values), actual=list(values.values()), **options)
            self.expected.posts.append(values)
        return values

    def undo(self):
        if self.expected.posts and all(map(self.is_open, self.expected.posts[-1])):
            self.client.undo_actuals(self.client.posts(DATASET, limit=1).posts[0]["id"])
            return self.expected.posts.pop()
        return None

    def some_run(self):
        """Never a name's last."""
        runs = self.expected.stored(self.pick(NAMES))
        return self.pick(runs) if len(runs) > 1 else None

    def edit(self):
        if run := self.some_run():
            run.sha, run.replaces = self.pick("abc"), bool(self.rng.random() < 0.5)
            self.client.edit(f"{run.name}@{run.version}", params={"sha": run.sha}, replace=run.replaces)
        return run and (run.name, run.version, run.sha, run.replaces)

    def rename(self):
        if (run := self.some_run()) and all(map(self.is_open, run.rows.id)):
            (other,) = set(NAMES) - {run.name}
            run.name, run.version = other, self.client.edit(f"{run.name}@{run.version}", name=other).version
        return run and (run.name, run.version)

    def delete(self):
        if run := self.some_run():
            self.client.delete(f"{run.name}@{run.version}")
            self.expected.runs = [each for each in self.expected.runs if each is not run]
        return run and (run.name, run.version)

    def prune(self):
        name, expected = self.pick(NAMES), self.expected
        before = FIRST_DAY + timedelta(int(self.rng.integers(self.days // 2 + 1)))
        old = [run for run in expected.stored(name) if run.rows.day.max() < before]
        old = [run for run in old if expected.rows_of(run).actual.notna().all()]
        if not old or len(old) == len(expected.stored(name)):
            return None
        assert self.client.prune(name, before=str(before))["runs"] == len(old)
        counted = expected.table(name)
        for run in old:
            run.in_totals = set(counted.id[counted.version == run.version])
            run.rows, run.pruned = run.rows.assign(actual=expected.rows_of(run).actual), True
        # The posted actuals that only these runs held go with them.
        gone = {id for run in old for id in run.rows.id}
        gone -= {id for run in expected.stored() for id in run.rows.id}
        trimmed = ({id: value for id, value in post.items() if id not in gone} for post in expected.posts)
        expected.posts = [post for post in trimmed if post]
        expected.pruned_before[name] = max(before, expected.pruned_before.get(name, before))
        return name, before

    def move(self):
        """Life goes on in an import of the project."""
        exported = self.scratch / self.client.project
        folder.write(self.client, exported)
        self.client = Client(self.url, project=next(self.projects), strict=True)
        return restoring.read(self.client, exported)

    def check(self):
        for name in NAMES:
            self.check_table(name)
            self.check_history(name)
        self.check_comparison()

    def check_table(self, name):
        rows, get = self.expected.table(name), self.client.get
        found = get(f"/runs/{name}@all")
        stored = self.expected.stored(name)
        assert (found["n"], found["pending"]) == (rows.actual.count(), rows.actual.isna().sum())
        assert found["replaced_rows"] == sum(len(run.rows) for run in stored) - len(rows)
        assert found["metrics"]["mae"] == mean(rows.error)
        sha = self.pick(stored).sha
        rows = self.expected.table(name, sha).dropna()
        if len(rows):
            asked = {"by": "region", "where": f"params.sha = '{sha}'", "metrics": "mae"}
            slices = get(f"/runs/{name}@all/metrics", **asked)["slices"]
            assert {each["value"]: (each["n"], each["metrics"]["mae"]) for each in slices} == {
                region: (len(own), mean(own.error)) for region, own in rows.groupby("region")
            }

    def check_history(self, name):
        rows, every = self.expected.table(name, with_pruned=True), self.pick(["day", "week"])
        periods = rows.day.map(lambda day: str(day - timedelta(day.weekday() * (every == "week"))))
        (series,) = self.client.get("/history", name=name, metric="mae", every=every)["series"]
        assert {each["period"]: (each["n"], each["pending"], each["value"]) for each in series["points"]} == {
            period: (own.actual.count(), own.actual.isna().sum(), mean(own.error))
            for period, own in rows.groupby(periods)
        }

    def check_comparison(self):
        a, b = (self.expected.table(name).dropna() for name in NAMES)
        shared = a.merge(b, on=KEY, suffixes=("_a", "_b"))
        if len(shared) and not a.duplicated(KEY).any() and not b.duplicated(KEY).any():
            found = self.client.get("/compare", a="eta@all", b="shadow@all", rows="shared", metrics="mae")
            mae = found["metrics"]["mae"]
            assert (found["n"], mae["a"], mae["b"]) == (
                len(shared),
                mean(shared.error_a),
                mean(shared.error_b),
            )

    def live(self, steps):
        odds = {self.daily: 5, self.post: 5, self.rerun: 3, self.backfill: 2, self.correct: 2, self.undo: 2}
        odds |= {self.edit: 1, self.rename: 1, self.delete: 2, self.prune: 2, self.move: 2}
        moves, story = [move for move, times in odds.items() for _ in range(times)], []
        for number in range(steps):
            move = self.pick(moves) if number else self.daily
            story.append(f"{number}: {move.__name__}")
            try:
                story[-1] += f" {move()}"
                self.check()
            except Exception as error:
                error.add_note("\n".join([f"Seed {self.seed}:", *story]))
                raise


def mean(errors):
    return pytest.approx(errors.mean()) if errors.count() else None


def test_every_answer_is_right_after_each_step(database_url, tmp_path):
    with Server(database_url, workers=1) as server:
        Machine(server.url, SEED, tmp_path).live(STEPS)
