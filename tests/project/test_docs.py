"""The docs' commands run, and nothing is left out of them."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from evalbook import Client
from evalbook.cli import main
from evalbook.metrics import registry
from evalbook.protocol import limits
from tests.support.server import Server, answers, free_port

ROOT = Path(__file__).parents[2]
# What the PyTorch-style recipe takes as given.
MODEL_AND_LOADER = """
import numpy
model = lambda inputs: inputs + 1
loader = [(ids, ids[:, None] * 2.0, ids * 2.0) for ids in numpy.arange(12).reshape(3, 4)]
"""
MLFLOW_STORE = """
import mlflow, pandas

mlflow.tracking.fluent.NUM_RUNS_PER_PAGE_PANDAS = 2
store, houses = mlflow.MlflowClient(), mlflow.create_experiment("houses")
pairs = pandas.DataFrame({"target": [1.0, 5.0], "outputs": [2.0, 4.0], "zip": ["02108", "10001"]})
for day, (name, params, tables) in enumerate([
    ("ridge", dict(alpha=1e-5, depth=3, python="3.9", shop="007", scaled=True), {"test.json": pairs}),
    ("ridge", dict(alpha=10.0, depth=-1, python="3.10", commit="12e4567"), {"tables/test.parquet": pairs}),
    ("no-table", {}, {}),
    ("tree", {}, {"importances.json": {"gain": [1]}, "test.json": pairs[["target", "outputs"]]}),
]):
    started = store.create_run(houses, 1767225600000 + day * 86400000, run_name=name)
    with mlflow.start_run(started.info.run_id):
        mlflow.log_params(params)
        for path, table in tables.items():
            mlflow.log_table(table, path)
store.log_table(store.create_run(houses, run_name="unfinished").info.run_id, pairs, "test.json")
"""


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_works_when_installed_outside_the_checkout(source, tmp_path):
    needs("curl")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    alone = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        run(*pip, "wheel", *alone, "--wheel-dir", tmp_path, ROOT)
    elif not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    target = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    run(*pip, "install", *alone, "--target", tmp_path / "installed", target)
    # A bare interpreter that borrows the dependencies, but does not know the checkout.
    venv.create(tmp_path / "bare", symlinks=True)
    environment = {
        "PYTHONPATH": os.pathsep.join([str(tmp_path / "installed"), sysconfig.get_path("purelib")])
    }
    program = [tmp_path / "bare/bin/python", tmp_path / "installed/bin/evalbook"]
    with Server(
        tmp_path / "db", "--demo", workers=1, program=program, environment=environment, cwd=tmp_path
    ) as server:
        printed = run("bash", "-ec", blocks("README.md", "sh")[1].replace("8000", str(server.port)))
        assert re.search(r"^> (.*)", page("README.md"), re.MULTILINE)[1] in printed
        assert all(
            answers(server.url + path) for path in ("/runs?project=demo", "/docs", "/static/charts.js")
        )


@pytest.mark.parametrize("index", range(2))
def test_python_recipes(client, index):
    run(sys.executable, "-c", MODEL_AND_LOADER + blocks("docs/training.md", "python")[index])
    assert {each.status for each in client.runs()} == {"finished"}


def test_the_forecast_guide_ranks_the_seasonal_model_first(client):
    printed = run(sys.executable, "-c", "".join(blocks("docs/backtests.md", "python")[:2]))
    assert re.search(r"lag7 .* 0\.9882 .*\n.*lag10 .* 2\.4388", printed)


def test_the_production_guide_ends_with_an_alert_and_a_better_shadow(tmp_path):
    port = str(free_port())
    script = "".join(blocks("docs/production.md", "python")).replace("8763", port)
    with Server(tmp_path / "db", "--webhook-host", f"127.0.0.1:{port}", workers=1) as server:
        printed = run(sys.executable, "-c", script, env={**os.environ, "EVALBOOK_URL": server.url})
        table = Client(server.url, project="default").run("eta@all")
    assert "eta is degraded since 2026-03-09" in printed
    assert "Where region = 'north'" in printed
    assert "Watch `eta-worse` in project `default` is firing" in printed
    assert "eta-next is better than eta" in printed
    assert [table[key] for key in ("pending", "replaced_rows")] == [1400, 200]


@pytest.mark.parametrize(
    ("index", "runs", "winner"),
    [(2, 10, "alpha = 0.1 (5 runs)"), (3, 36, "num_leaves = 16 (3 runs)")],
    ids=["GridSearchCV", "Optuna"],
)
def test_tuning_recipes(client, index, runs, winner, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # LightGBM's threads spin when other tests take the cores.
    printed = run(sys.executable, "-c", blocks("docs/training.md", "python")[index])
    assert len(client.runs()) == runs
    assert f"{winner} is better than" in printed


def test_the_mlflow_recipe_links_each_way(client, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    printed = run(sys.executable, "-c", blocks("docs/training.md", "python")[4], cwd=tmp_path)
    link = printed.splitlines()[-1]
    assert "ridge@1" in printed
    assert link.endswith(client.run("ridge").id)
    assert answers(link)


def test_the_mlflow_import_brings_each_table_once(client, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    recipe = blocks("docs/training.md", "python")[5]
    printed = run(sys.executable, "-c", MLFLOW_STORE + recipe + recipe, cwd=tmp_path)
    assert len(client.runs()) == 3
    first, second = client.run("ridge@1"), client.run("ridge@2")
    assert first.params == {"alpha": 1e-5, "depth": 3, "python": "3.9", "shop": "007", "scaled": True}
    assert second.params == {"alpha": 10.0, "depth": -1, "python": "3.10", "commit": "12e4567"}
    assert first["evaluated_at"].startswith("2026-01-01T00:00:00")
    assert [first.metrics["mae"], second.metrics["mae"], client.run("tree").metrics["mae"]] == [1, 1, 1]
    assert [(each["dataset"], each["split"]) for each in client.runs("params.alpha < 1")] == [
        ("houses/test", "test")
    ]
    assert "02108" in str(client.metrics(first, by="zip"))
    assert re.findall(r"Skipped .*/(.*?):", printed) == ["importances.json"] * 2


def test_the_gate_in_ci_passes_a_better_candidate(client, tmp_path):
    rng = np.random.default_rng(0)
    for name, noise in (("released", 2), ("candidate", 1)):
        columns = {"region": ["north", "south"] * 200, "actual": 0.0, "predicted": rng.normal(0, noise, 400)}
        pl.DataFrame(columns).write_csv(tmp_path / f"{name}.csv")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    run(
        "bash",
        "-ec",
        "".join(blocks("docs/choosing.md", "sh")),
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
    )
    assert "pass" in (tmp_path / "gate.md").read_text(encoding="utf-8").splitlines()[0]


def test_every_limit_is_documented_with_its_value():
    documented = {
        name: int(value.replace(",", "")) * (limits.MIB if unit else 1)
        for name, value, unit in re.findall(r"\| `(\w+)` \| ([\d,]+)( MiB)? \|", page("docs/limits.md"))
    }
    assert documented == {
        each.name: each.most for each in vars(limits).values() if isinstance(each, limits.Limit)
    }


def test_every_metric_command_and_setting_is_documented():
    assert [
        m.name
        for m in registry.BUILT_IN.values()
        if f"| `{m.name}` | {m.formula}" not in page("docs/metrics.md").replace("\\|", "|")
    ] == []
    assert [name for name in main.commands if f"`{name}" not in page("docs/cli.md")] == []
    settings = {
        option.envvar for command in main.commands.values() for option in command.params if option.envvar
    }
    pages = page("docs/operations.md") + page("docs/object-store.md") + page("docs/client.md")
    assert [name for name in settings if name not in pages] == []


def anchors(path):
    headings = re.findall(r"^#+ (.*)", page(path).lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    for source in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page(source)):
            target = source.parent / name if name else source
            assert target.exists(), (source.name, name)
            assert not anchor or anchor in anchors(target), (source.name, name, anchor)


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)", page("docs/README.md")))
    assert listed == {each.name for each in ROOT.glob("docs/*.md")} - {"README.md"}
