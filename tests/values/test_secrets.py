"""Secrets in params reach neither the spool nor the store, and settings that only sound like one stay."""

import argparse
import collections
import dataclasses
import functools
import json
from pathlib import Path
from types import SimpleNamespace

import attrs
import pandas as pd
import polars as pl
import pydantic
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

import evalbook
from evalbook.cli import editing
from evalbook.cli.common import params_of
from evalbook.cli.export import COMMANDS
from evalbook.client.transport import Request
from evalbook.protocol.masking import masked
from evalbook.services.runs import registration
from tests.support.server import free_port

PAIRS = {"actual": [1, 2], "predicted": [1, 3]}
SETTINGS = {"password": "hunter2", "pad_token": "PADDING"}


class Plain:
    def __init__(self, **settings):
        vars(self).update(settings)


class Printed(Plain):
    def __repr__(self):
        return f"Printed({vars(self)})"


class Model(BaseEstimator):
    def __init__(self, password=None, pad_token=None):
        self.password, self.pad_token = password, pad_token


CONTAINERS = {
    "dict": dict,
    "dataclass": dataclasses.make_dataclass("Config", list(SETTINGS)),
    "attrs": attrs.make_class("Config", list(SETTINGS)),
    "Namespace": argparse.Namespace,
    "SimpleNamespace": SimpleNamespace,
    "pydantic": pydantic.create_model("Config", password=(str, ...), pad_token=(str, ...)),
    "OmegaConf": lambda **each: OmegaConf.create(each),
    "named tuple": collections.namedtuple("Config", list(SETTINGS)),
    "Series": lambda **each: pd.Series(each),
    "object": Plain,
    "estimator": Model,
}
INNER = {
    "own repr": Printed,
    "pipeline": lambda **each: make_pipeline(Model(**each)),
    "partial": lambda **each: functools.partial(print, **each),
    "pairs": lambda **each: list(each.items()),
    "argv": lambda **each: [part for name, value in each.items() for part in (f"--{name}", value)],
    "overrides": lambda **each: [f"db.{name}={value}" for name, value in each.items()],
    "variables": lambda **each: [{"name": name.upper(), "value": value} for name, value in each.items()],
    "JSON": lambda **each: json.dumps(each),
}


def spooled(params, folder):
    client = evalbook.Client(f"http://127.0.0.1:{free_port()}", spool=folder)
    assert client.log("net", params=params, **PAIRS).status == "spooled"
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_config_is_stored_with_its_secret_masked(client, kind):
    run = client.log("net", params=CONTAINERS[kind](**SETTINGS), **PAIRS)
    assert run["params"] == {"password": "***", "pad_token": "PADDING"}


@pytest.mark.parametrize("kind", CONTAINERS | INNER)
@pytest.mark.parametrize("outer", [dict, Plain])
def test_no_container_takes_a_secret_into_the_spool(tmp_path, kind, outer):
    written = spooled({"a": [outer(b=(CONTAINERS | INNER)[kind](**SETTINGS))]}, tmp_path)
    assert b"hunter2" not in written
    assert b"PADDING" in written


NAMES = """PGPASSWORD db.passwd db_pass apiKey APIKEY X-Api-Key OPENAI_API_KEY api_key_2 wandb_key token
hf_token authToken SLACK_BOT_TOKEN aws_secret_access_key client_secret model__credentials auth Authorization
Cookie private_key github_pat GITLAB_PAT"""


@pytest.mark.parametrize("name", NAMES.split())
def test_names_of_secrets(name):
    for value in ("hunter2", ["me", "hunter2"], {"a": "hunter2"}):
        assert masked({name: value}) == {name: "***"}


def test_what_only_sounds_like_a_secret_stays():
    names = "pad_token eos_token unkToken max_tokens tokenizer token_pattern pad_token_id special_tokens key"
    names += " sort_key author secretary passthrough n_pass first_pass password_file api_key_env keys"
    params = dict.fromkeys(names.split(), "text") | {
        "use_auth_token": True,
        "api_key": None,
        "pooling_token": "cls",
        "readout_token": "CLS",
        "secret_dim": 4,
        "users": ["https://jane.doe@host/a", "docker run -u 1000:1000 x", "jdbc:oracle:thin:@//db:1521/x"],
        "cost_token": 0.1,
        "think_token": "<think>",
        "columns": ["token", "lemma"],
        "argv": ["--use-auth-token", "--lr", "0.1", "--max-tokens=5"],
        "urls": ["http://host:8080/a@b", "ssh://git@host/repo", "abfss://data@account/x", "s3://b/k?v=1"],
        "brief": "Net(token=None,lr=0.1)",
        "prompt": "Basic arithmetic. The secret: keep it short.",
        "model": "Net(token=None, pad_token='x', max_tokens=3)",
    }
    assert masked(params) == params


@pytest.mark.parametrize(
    "template",
    [
        "postgresql+psycopg://me:%s@db:5432/x?sslmode=require",
        "redis://:%s@cache",
        "postgresql://me@corp:%s@db/x",
        "me:%s@tcp(db:3306)/x",
        "jdbc:oracle:thin:me/%s@//db:1521/x",
        "https://host/x?a=1&access_token=%s&b=2",
        "jdbc:oracle:thin:me/%s@db:1521",
        "curl -u me:%s x",
        "curl --user 'me:%s' x",
        json.dumps({"a": json.dumps({"password": "%s", "b": 1})}),
        json.dumps([json.dumps({"a": json.dumps({"token": "%s"})})]),
        "https://host/x?sv=1&sig=%s",
        "host=db password=%s user=me",
        "host=db password='%s' user=me",
        "Server=db;Uid=me;Pwd=%s;Encrypt=yes",
        "AccountName=a;AccountKey=%s",
        "train.py --api-key %s --lr 1",
        "Authorization: %s",
        "Client(token='%s', retries=3)",
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "p@ss/w:rd=="])
def test_secrets_in_text(template, secret):
    assert masked(template % secret) == template % "***"


def test_a_secret_with_spaces_or_at_the_cut_of_a_long_text(tmp_path):
    assert masked(["--password=a b", "Uid=me;Password=a b;X=1"]) == [
        "--password=***",
        "Uid=me;Password=***;X=1",
    ]
    assert masked({"a": ["X-Api-Key", "a b"], "b": ["PASSWORD=a b"]}) == {
        "a": ["X-Api-Key", "***"],
        "b": ["PASSWORD=***"],
    }
    assert masked("password=a(b)c lr=1") == "password=*** lr=1"
    long = Plain(url="x" * 3970 + " pg://me:hunter2hunter2hunter2@db")
    assert b"hunter2" not in spooled({"a": long}, tmp_path)


@settings(derandomize=True)
@given(st.text("abcXYZ019@:/#%+=-_.!", min_size=1).map("s".__add__))
def test_any_password_in_a_url_or_a_connection_string_is_masked_once_and_for_all(secret):
    for template in ("pg://me:%s@db/x", "Uid=me;Pwd=%s;X=1", "host=db password=%s user=me"):
        once = masked(template % secret.replace("://", ""))
        assert once == masked(once) == template % "***"


def test_a_login_in_a_url_a_path_or_a_list_of_arguments(tmp_path):
    for token in ("SECRET", "s3cr3tT0k"):
        assert masked(f"https://{token}@host/a/b") == "https://***@host/a/b"
    assert masked(["curl", "-u", "me:hunter2", "x"]) == ["curl", "-u", "me:***", "x"]
    assert b"hunter2" not in spooled({"a": Path("ftp://me:hunter2@h/x")}, tmp_path)


def post(client, body, query=None):
    request = Request.json("POST", "/runs", body)
    request.query = {"project": client.project, **(query or {})}
    return client.transport.call(request, 10)


def test_the_server_masks_what_comes_over_plain_http(client):
    expected = SETTINGS | {"password": "***"}
    run = post(client, {"name": "a", "params": SETTINGS, **PAIRS})
    assert run["params"] == post(client, {"name": "b", "params": SETTINGS, "status": "open"})["params"]
    assert run["params"] == expected
    edit = Request.json("PATCH", f"/runs/{run['id']}", {"params": {"db": "pg://me:hunter2@db"}})
    assert client.transport.call(edit, 10)["params"] == expected | {"db": "pg://me:***@db"}
    assert not client.runs("params.password = 'hunter2'")


def test_the_command_line_masks_before_it_sends(client):
    assert params_of(("api_key=hunter2", "max_tokens=5")) == {"api_key": "***", "max_tokens": 5}
    client.log("a", **PAIRS)
    CliRunner().invoke(editing.edit, ["a", "--param", "token=hunter2"], catch_exceptions=False)
    assert client.run("a")["params"] == {"token": "***"}


@pytest.mark.parametrize("rest", [PAIRS, {"status": "open"}])
def test_a_retry_finds_a_run_that_was_stored_unmasked(lite, monkeypatch, rest):
    def send():
        body = {"name": "a", "params": SETTINGS, **rest}
        return lite.http.post("/api/v1/runs", json=body, headers={"Idempotency-Key": "k"}).json

    with monkeypatch.context() as earlier:
        earlier.setattr(registration, "masked", lambda params: params)
        first = send()
    assert first["params"] == SETTINGS
    assert send()["id"] == first["id"]


def test_an_export_with_a_secret_is_imported_masked_and_once(client, tmp_path):
    client.log("a", **PAIRS)
    commands = {command.name: command for command in COMMANDS}
    CliRunner().invoke(commands["export"], [str(tmp_path / "out")], catch_exceptions=False)
    listing = tmp_path / "out" / "runs.parquet"
    pl.read_parquet(listing.read_bytes()).with_columns(params=pl.lit(json.dumps(SETTINGS))).write_parquet(
        listing
    )
    copy = f"{client.project}-copy"
    for _ in range(2):
        assert (
            CliRunner().invoke(commands["import"], [str(tmp_path / "out"), "--project", copy]).exit_code == 0
        )
    assert [run["params"] for run in client.runs(project=copy)] == [SETTINGS | {"password": "***"}]
