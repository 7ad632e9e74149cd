"""Stores that refuse some requests, and settings that obstore cannot use."""

import base64
import hashlib
import json
import re
import shutil
import subprocess
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from evalbook.errors import Problem, Unavailable
from evalbook.store import bucket as bucket_module
from evalbook.store import chunks, copying
from evalbook.store.schema import open_database
from tests.support.jobs import run_next
from tests.support.minio import objects
from tests.support.server import evalbook


class Forward(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if refusal := self.server.refuse(self.command, self.path):
            status, content = refusal[0], f"<Error><Code>{refusal[1]}</Code></Error>".encode()
            headers = [("Content-Length", len(content))]
        else:
            with closing(HTTPConnection(self.server.upstream)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                status, headers, content = reply.status, reply.getheaders(), reply.read()
        self.send_response(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


@pytest.fixture
def front(minio, monkeypatch):
    """Stands before MinIO. Its `refuse` may give a status and a code for a method and a path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        server.upstream, server.refuse = minio.url.removeprefix("http://"), lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.mark.parametrize("refusal", [(503, "SlowDown"), (403, "AccessDenied")])
def test_chunks_that_are_refused_are_unavailable_and_not_damaged(front, one, tmp_path, refusal):
    one.log("a")
    front.refuse = lambda _, path: "/chunks/" in path and refusal
    done = evalbook("check", "--database", tmp_path / "one.db")
    said = done.stdout + done.stderr
    assert (done.returncode, refusal[1] in said, "damaged" in said) == (4, True, False)
    with closing(open_database(str(tmp_path / "copy.db"))) as target, pytest.raises(Unavailable):
        copying.copy(one.database, target)


def test_tidying_needs_no_delete_objects(front, opened, url, bucket, tmp_path):
    front.refuse = lambda _, path: "?delete" in path and (501, "NotImplemented")
    api = opened(tmp_path / "a.db", chunks=url, chunks_grace="1d")
    api.log("a")
    api.log("b", predicted=[1, 2, 3])
    api.call("DELETE", "/runs/a")
    for _ in range(2):
        api.sql("UPDATE unused_objects SET since = 0")
        api.sql("UPDATE jobs SET due_at = 0")
        while run_next(api.database):
            pass
    assert (len(objects(bucket)), api.sql("SELECT * FROM unused_objects")) == (2, [])


def test_an_object_that_is_gone_already_stops_no_other_deletion(front, one, bucket):
    one.log("a")
    front.refuse = lambda _, path: path.endswith("/gone") and (404, "NoSuchKey")
    names = [path.removeprefix("chunks/") for path in objects(bucket)]
    chunks.store_of(one.database).bucket.delete(["gone", *names])
    assert objects(bucket) == {}


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_manuals_rule_for_old_versions_is_valid_and_spares_current_objects(minio):
    def xml(fields):
        if not isinstance(fields, dict):
            return json.dumps(fields).strip('"')
        return "".join(f"<{name}>{xml(value)}</{name}>" for name, value in fields.items())

    manual = (Path(__file__).parents[2] / "docs/object-store.md").read_text()
    (rule,) = json.loads(re.search(r'```json\n(\{"Rules".*?)```', manual, re.DOTALL)[1])["Rules"]
    body = xml({"LifecycleConfiguration": {"Rule": rule}}).encode()
    keys = "{AWS_ACCESS_KEY_ID}:{AWS_SECRET_ACCESS_KEY}".format(**minio.environment)
    put = ["curl", "-fsS", "--noproxy", "*", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", keys]
    put += ["-H", f"Content-MD5: {base64.b64encode(hashlib.md5(body).digest()).decode()}"]
    put += ["-H", f"x-amz-content-sha256: {hashlib.sha256(body).hexdigest()}"]
    subprocess.run([*put, "--data-binary", body, f"{minio.url}/evalbook?lifecycle="], check=True)
    assert ("NoncurrentVersionExpiration" in rule, list(rule["Expiration"])) == (
        True,
        ["ExpiredObjectDeleteMarker"],
    )


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("AWS_ENDPOINT_URL", lambda value: value.removeprefix("http://")),
        ("AWS_ENDPOINT_URL", lambda value: value + "\n"),
        ("AWS_ENDPOINT_URL", lambda value: value.replace("//", "//me:evalbook-secret@")),
        ("AWS_ACCESS_KEY_ID", lambda value: value + "\n"),
        ("AWS_SECRET_ACCESS_KEY", lambda value: value + "\r\n"),
        ("AWS_REGION", lambda value: value + " "),
    ],
)
def test_a_malformed_setting_is_named_at_every_start(one, opened, minio, tmp_path, monkeypatch, name, spoil):
    monkeypatch.setenv(name, spoil(minio.environment[name]))
    for database, settings in (("one.db", {}), ("new.db", {"chunks": minio.new_url()})):
        with pytest.raises(Problem, match=f"^{name} [^\n]*$") as refusal:
            opened(tmp_path / database, **settings)
        assert "evalbook-secret" not in refusal.value.detail


def test_serve_and_check_give_one_line_for_a_key_with_a_line_break(one, tmp_path, monkeypatch):
    one.log("a")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "evalbook\n")
    for command in (["check"], ["serve", "--port", 0]):
        done = evalbook(*command, "--database", tmp_path / "one.db")
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
        assert "AWS_ACCESS_KEY_ID has a line break" in done.stderr


def test_a_request_that_meets_a_panic_of_obstore_gets_503(one, monkeypatch):
    monkeypatch.setattr(bucket_module, "_SIGNED_WITH", ())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "evalbook\n")
    assert one.log("a", expect=503)["code"] == "object_store_unavailable"
