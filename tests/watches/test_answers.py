"""What a receiver answers, and which certificates it is trusted with."""

import ssl
import subprocess
import time
from email.utils import formatdate
from urllib.parse import quote

import pytest
from standardwebhooks import Webhook

from evalbook.services.watches import posting
from evalbook.times import now
from tests.support.receiver import Receiver


def answer(status, body=b"", retry_after=None):
    def write(handler):
        handler.send_response(status)
        if retry_after:
            handler.send_header("Retry-After", retry_after)
        handler.end_headers()
        handler.wfile.write(body)

    return write


def seconds_to_the_next_attempt(api):
    ((due_at,),) = api.sql("SELECT due_at FROM jobs WHERE kind = 'deliver alerts'")
    return (due_at - now()) / 10**6


def test_410_ends_the_use_of_a_webhook_until_it_is_set_again(both, receiver):
    receiver.answers = [answer(429), answer(410, b"channel_is_archived")]
    both.put(max=5, webhook=receiver.url)
    both.score(9)
    both.score(1)
    both.retry()
    both.score(9)
    both.retry()
    assert (both.alerts("delivery"), len(receiver.posts)) == (["failed", "cancelled", "none"], 2)
    assert both.alerts("error")[0].endswith("410, so its webhook is no longer used: channel_is_archived")
    assert both.get("/watches/w")["webhook"] is None
    both.put(max=5, webhook=receiver.url)
    both.score(1)
    assert both.alerts("delivery")[-1] == "delivered"


def test_410_from_an_old_webhook_leaves_the_new_one(one, receiver):
    def change_then_refuse(handler):
        one.put(max=5, webhook=receiver.url + "/new")
        answer(410)(handler)

    receiver.answers = [change_then_refuse]
    one.put(max=5, webhook=receiver.url)
    one.score(9)
    assert (one.alerts("delivery"), receiver.posts[-1][0]) == (["delivered"], "/hook/s3cret/new")


@pytest.mark.parametrize(
    ("status", "retry_after", "seconds"),
    [
        (429, "600", 600),
        (503, "a date", 600),
        (429, "9" * 400, 86_400),
        (429, None, 60),
        (502, "soon", 60),
        (504, "-5", 60),
        (429, "0", 2),
        (500, None, 2),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_receiver_is_left_alone_as_long_as_it_asks(one, receiver, status, retry_after, seconds):
    if retry_after == "a date":
        retry_after = formatdate(time.time() + 600, usegmt=True)
    receiver.answers = [answer(status, retry_after=retry_after)] * 9
    one.put(max=5, webhook=receiver.url)
    one.score(9)
    assert seconds - 10 < seconds_to_the_next_attempt(one) <= seconds


def test_only_a_new_webhook_ends_the_wait(one, receiver):
    receiver.answers = [answer(429, retry_after="600")]
    one.put(max=5, webhook=receiver.url)
    one.score(9)
    one.put(max=5, webhook=receiver.url)
    one.score(1)
    assert len(receiver.posts) == 1
    one.put(max=5, webhook=receiver.url + "/new")
    one.work()
    assert one.alerts("delivery") == ["delivered"] * 2


def test_the_error_has_the_start_of_the_reply_but_not_the_secret_path(both, receiver, caplog):
    path = "/hook/s3cret?k=ab"
    body = f"Cannot POST\r\n\0{path} or {quote('/hook/s3cret', safe='')} ".encode() + b"\xff" + b"x" * 10**5
    receiver.answers = [answer(404, body, "600")]
    both.put(max=5, webhook=receiver.url + "?k=ab")
    both.score(9)
    (error,) = both.alerts("error")
    assert error.startswith("127.0.0.1 answered 404: Cannot POST *** or %2F***%2F*** \ufffdxxx")
    assert (len(error), "s3cret" in caplog.text) == (224, False)


def test_a_refusal_whose_body_never_ends_still_counts(one, receiver, monkeypatch):
    def refuse_slowly(handler):
        answer(410)(handler)
        receiver.trickle(handler)

    monkeypatch.setattr(posting, "_REPLY_SECONDS", 0.5)
    receiver.answers = [refuse_slowly]
    one.put(max=5, webhook=receiver.url)
    one.score(9)
    assert one.alerts("delivery") == ["failed"]


def certify(folder, name, *options):
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={name}"
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    subprocess.run([*command.split(), *files, *options], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("signer", "host", "fault"),
    [
        ("trusted", "IP:127.0.0.1", None),
        ("stranger", "IP:127.0.0.1", "unable to get local issuer"),
        ("trusted", "DNS:other.test", "mismatch"),
    ],
)
def test_https_delivers_only_to_a_trusted_certificate(one, tmp_path, monkeypatch, signer, host, fault):
    for authority in ("trusted", "stranger"):
        certify(tmp_path, authority, "-addext", "keyUsage=keyCertSign")
    signed = f"-CA {signer}.pem -CAkey {signer}.key -addext basicConstraints=CA:FALSE"
    certify(tmp_path, "receiver", *signed.split(), "-addext", f"subjectAltName={host}")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "receiver.pem", tmp_path / "receiver.key")
    with Receiver(tls) as receiver:
        secret = one.put(max=5, webhook=receiver.url)["secret"]
        one.score(9)
    (alert,) = one.get("/alerts")["alerts"]
    if fault:
        assert (receiver.posts, alert["delivery"]) == ([], "pending")
        assert ("not trusted" in alert["error"], fault in alert["error"]) == (True, True)
    else:
        ((_, headers, body),) = receiver.posts
        sent = Webhook(secret).verify(body, headers)
        assert (alert["delivery"], sent["type"]) == ("delivered", "watch.firing")
