"""The same jobs on evalbook, MLflow and Trackio, each in its quickest set-up."""

import inspect
import io
import itertools
import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
import polars as pl
from scipy import stats
from sklearn import metrics as sk

from benchmarks.measure import PARQUET, Connection, parquet
from tests.support.server import Server, Service, evalbook, free_port

PEERS = Path(__file__).parent / ".peers"
NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
}


def install(name, *requirements):
    folder = PEERS / name
    if not (folder / "bin" / name).exists():
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-qq", *requirements], check=True)
    return folder / "bin"


def metrics_of(actual, predicted):
    """What a job must compute itself for a tracker: six metrics, against evalbook's fourteen."""
    error = predicted - actual
    size, mse = np.abs(error), error @ error / len(error)
    values = {"mae": size.mean(), "mse": mse, "rmse": mse**0.5, "r2": 1 - mse / actual.var()}
    return {
        name: float(value)
        for name, value in (values | {"mean_error": error.mean(), "max_ae": size.max()}).items()
    }


def score_and_test(actual, a, b):
    """evalbook's usual metrics from scikit-learn and SciPy, with a t test for those that are a mean."""
    scores = [
        *(sk.mean_absolute_error, sk.mean_squared_error, sk.root_mean_squared_error, sk.r2_score),
        *(sk.median_absolute_error, sk.max_error, sk.mean_absolute_percentage_error),
        *(sk.explained_variance_score, stats.pearsonr),
        lambda actual, predicted: np.abs(predicted - actual).sum() / np.abs(actual).sum(),
    ]
    losses = [
        lambda predicted: predicted - actual,
        lambda predicted: np.abs(predicted - actual),
        lambda predicted: np.abs(predicted / actual - 1),
        lambda predicted: 2 * np.abs(predicted - actual) / (np.abs(predicted) + np.abs(actual)),
        lambda predicted: (np.log1p(predicted) - np.log1p(actual)) ** 2,
    ]
    values = [score(actual, each) for score in scores for each in (a, b)]
    return values, [stats.ttest_rel(loss(a), loss(b)) for loss in losses]


# Times `log`, which each tracker's script defines, in that tracker's own environment.
CLIENT_SCRIPT = """
import io, statistics, sys, time
import numpy as np
{metrics_of}
{script}
size, times = int(sys.argv[1]), []
rng = np.random.default_rng(0)
ids, actual = np.arange(size), rng.normal(100, 20, size)
for _ in range(41 if size < 10**5 else 10):
    predicted = actual + rng.normal(0, 5, size)
    started = time.perf_counter()
    log(ids, actual, predicted)
    times.append(1000 * (time.perf_counter() - started))
print("\\n", statistics.median(times[1:]))
"""


class Tracker:
    python, headers = sys.executable, ""

    def connect(self):
        return Connection(self.service.port, self.headers)

    def client_ms(self, size):
        source = CLIENT_SCRIPT.format(
            metrics_of=inspect.getsource(metrics_of), script=inspect.cleandoc(self.script)
        )
        environment = {**os.environ, **NO_TELEMETRY, **self.client_environment}
        done = subprocess.run(
            [self.python, "-c", source, str(size)],
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        return float(done.stdout.split()[-1])


class Evalbook(Tracker):
    """With a token, so that the access check is part of every request."""

    script = """
        import evalbook
        def log(ids, actual, predicted):
            assert evalbook.log("client", actual=actual, predicted=predicted, id=ids, params={"depth": 3}).id
    """

    def __init__(self, folder, database=None):
        database = database or folder / "evalbook.db"
        token = evalbook(
            "token", "create", "benchmark", "--role", "write", "--database", database
        ).stdout.strip()
        self.service = Server(database)
        self.headers = f"Authorization: Bearer {token}\r\n"
        self.client_environment = {
            "EVALBOOK_URL": self.service.url,
            "EVALBOOK_TOKEN": token,
            "EVALBOOK_SPOOL": str(folder),
        }

    def log(self, http, actual, predicted, depth, project="default"):
        run = {
            "name": "model",
            "project": project,
            "actual": actual,
            "predicted": predicted,
            "params": {"depth": depth},
        }
        return http.post("/api/v1/runs", run)["id"]

    def read(self, http, run):
        return http.get(f"/api/v1/runs/{run}")

    def search(self, http):
        return http.get(
            "/api/v1/runs", project="search", where="rmse < 9 and params.depth = 3", sort="rmse", limit=50
        )["runs"]

    def log_large(self, http, frame):
        return orjson.loads(http.send("POST", "/api/v1/runs?name=large", parquet(frame), PARQUET))["id"]

    def compare(self, http, a, b, **query):
        return http.get("/api/v1/compare", a=a, b=b, **query)["metrics"]["mse"]["p_value"]


class Mlflow(Tracker):
    script = """
        import mlflow, pyarrow, pyarrow.parquet, tempfile
        from mlflow.entities import Metric, Param
        client, path = mlflow.MlflowClient(), tempfile.mkdtemp() + "/pairs.parquet"
        def log(ids, actual, predicted):
            run = client.create_run("0").info.run_id
            values = [Metric(name, value, 0, 0) for name, value in metrics_of(actual, predicted).items()]
            client.log_batch(run, values, [Param("depth", "3")])
            table = pyarrow.table({"id": ids, "actual": actual, "predicted": predicted})
            plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
            pyarrow.parquet.write_table(table, path, **plain)
            client.log_artifact(run, path)
            client.set_terminated(run)
    """
    api, artifacts = "/api/2.0/mlflow", "/api/2.0/mlflow-artifacts/artifacts/0/{}/artifacts/pairs.parquet"

    def __init__(self, folder):
        programs, port = install("mlflow", "mlflow==3.19.0", "gunicorn"), free_port()
        command = [
            programs / "mlflow",
            "server",
            "--port",
            str(port),
            "--workers",
            "2",
            "--gunicorn-opts",
            "--threads 4",
        ]
        command += [
            "--backend-store-uri",
            f"sqlite:///{folder}/mlflow.db",
            "--artifacts-destination",
            str(folder / "artifacts"),
        ]
        environment = {
            **NO_TELEMETRY,
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "PATH": f"{programs}:{os.environ['PATH']}",
        }
        self.service = Service(command, port, environment, cwd=folder)
        self.python, self.client_environment = programs / "python", {"MLFLOW_TRACKING_URI": self.service.url}
        self.searched = self.connect().post(f"{self.api}/experiments/create", {"name": "search"})[
            "experiment_id"
        ]

    def log(self, http, actual, predicted, depth, project="default", frame=None):
        experiment = self.searched if project == "search" else "0"
        run = http.post(f"{self.api}/runs/create", {"experiment_id": experiment})["run"]["info"]["run_id"]
        values = [
            {"key": key, "value": value, "timestamp": 0}
            for key, value in metrics_of(actual, predicted).items()
        ]
        http.post(
            f"{self.api}/runs/log-batch",
            {"run_id": run, "metrics": values, "params": [{"key": "depth", "value": str(depth)}]},
        )
        if project != "search":
            frame = pl.DataFrame({"actual": actual, "predicted": predicted}) if frame is None else frame
            http.send("PUT", self.artifacts.format(run), parquet(frame), "application/octet-stream")
            http.post(f"{self.api}/runs/update", {"run_id": run, "status": "FINISHED"})
        return run

    def read(self, http, run):
        return http.get(f"{self.api}/runs/get", run_id=run)

    def search(self, http):
        query = {
            "filter": "metrics.rmse < 9 and params.depth = '3'",
            "order_by": ["metrics.rmse"],
            "max_results": 50,
        }
        return http.post(f"{self.api}/runs/search", {"experiment_ids": [self.searched], **query})["runs"]

    def log_large(self, http, frame):
        return self.log(http, frame["actual"].to_numpy(), frame["predicted"].to_numpy(), 3, frame=frame)

    def compare(self, http, a, b, metrics=None, **_):
        files = (io.BytesIO(http.send("GET", self.artifacts.format(run))) for run in (a, b))
        first, second = map(pd.read_parquet, files)
        both = first.merge(second[["id", "predicted"]], on="id", suffixes=("", "_right"))
        actual, *predicted = (both[name].to_numpy() for name in ("actual", "predicted", "predicted_right"))
        if not metrics:
            score_and_test(actual, *predicted)
        return stats.ttest_rel(*((each - actual) ** 2 for each in predicted)).pvalue


class Trackio(Tracker):
    """It gets only the metrics: it has no query on them, and no place for a run's pairs in this call."""

    headers = "X-Trackio-Write-Token: benchmark\r\n"

    def __init__(self, folder):
        programs, port = install("trackio", "trackio==0.47.0"), free_port()
        script = "import trackio; trackio.show(open_browser=False, block_thread=True, share=False,"
        script += f" server_port={port})"
        environment = {**NO_TELEMETRY, "TRACKIO_DIR": str(folder), "TRACKIO_WRITE_TOKEN": "benchmark"}
        self.service = Service(
            [programs / "python", "-c", script], port, environment, health="/version", cwd=folder
        )
        self._numbers = itertools.count()

    def log(self, http, actual, predicted, depth, project="default"):
        run = f"run-{next(self._numbers)}"
        entry = {
            "project": "default",
            "run": run,
            "step": 0,
            "metrics": metrics_of(actual, predicted),
            "config": {"depth": depth},
        }
        http.post("/api/bulk_log", {"logs": [entry], "hf_token": None})
        return run

    def read(self, http, run):
        return http.post("/api/get_logs", {"project": "default", "run": run})["data"][0]
