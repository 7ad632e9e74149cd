"""One signed POST to a webhook.

It uses http.client, which follows no redirect, logs no URL, and lets a deadline close its socket.
"""

import re
import socket
import ssl
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection

from standardwebhooks import Webhook

from evalbook import __version__
from evalbook.domain.webhooks import Address

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 15.0
_READ_BYTES, _SHOWN_CHARACTERS = 4096, 200  # Of a refusal's body.
_OVERLOADED = (429, 502, 504)
_OVERLOADED_WAIT_SECONDS = 60
_LONGEST_WAIT_SECONDS = 86_400


@dataclass(frozen=True)
class Failure:
    """`error` names the host, and no other part of the URL."""

    error: str
    wait_seconds: float = 0  # The least that the receiver should be left alone for.
    gone: bool = False  # It wants no more alerts.


def post(address: Address, secret: str, id: str, body: bytes) -> Failure | None:
    """None if the answer is 2xx."""
    moment = datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"evalbook/{__version__}",
        "webhook-id": id,
        "webhook-timestamp": str(int(moment.timestamp())),
        "webhook-signature": Webhook(secret).sign(id, moment, body.decode()),
    }
    try:
        return _exchange(address, headers, body)
    except TimeoutError:
        failure = "did not answer in time"
    except ssl.SSLCertVerificationError as error:
        failure = f"has a certificate that is not trusted ({error.verify_message})"
    except HTTPException:
        failure = "gave no HTTP answer"
    except OSError as error:
        failure = f"could not be reached ({error.strerror})"
    return Failure(f"{address.host} {failure}.")


def _exchange(address: Address, headers: dict[str, str], body: bytes) -> Failure | None:
    """http.client bounds the reply's headers."""
    kind = HTTPSConnection if address.secure else HTTPConnection
    with closing(kind(address.host.strip("[]"), address.port, timeout=_CONNECT_SECONDS)) as connection:
        connection.connect()
        # A timeout is for each read, so a reply that trickles in would never meet it.
        connection.sock.settimeout(2 * _REPLY_SECONDS)
        late = threading.Event()
        deadline = threading.Timer(_REPLY_SECONDS, _hang_up, [connection.sock, late])
        deadline.daemon = True
        deadline.start()
        try:
            connection.request("POST", address.target, body, headers)
            with connection.getresponse() as reply:
                return None if 200 <= reply.status < 300 else _refusal(address, reply)
        except (OSError, HTTPException):
            if late.is_set():
                raise TimeoutError from None
            raise
        finally:
            deadline.cancel()


def _refusal(address: Address, reply: HTTPResponse) -> Failure:
    error = f"{address.host} answered {reply.status}"
    if 300 <= reply.status < 400:
        error += ", and redirects are not followed"
    if reply.status == 410:
        error += ", so its webhook is no longer used"
    said = _start_of(reply, address.target)
    wait = _retry_after(reply)
    if wait is None:
        wait = _OVERLOADED_WAIT_SECONDS if reply.status in _OVERLOADED else 0
    error += f": {said}" if said else "."
    return Failure(error, min(wait, _LONGEST_WAIT_SECONDS), gone=reply.status == 410)


def _start_of(reply: HTTPResponse, target: str) -> str:
    """One line. Error pages often repeat the path, which is a secret, and may escape its punctuation."""
    try:
        said = reply.read(_READ_BYTES).decode(errors="replace")
    except (OSError, HTTPException):
        return ""
    for part in (target, *sorted(re.findall("[A-Za-z0-9]{4,}", target), key=len, reverse=True)):
        if part != "/":
            said = said.replace(part, "***")
    return " ".join("".join(each if each.isprintable() else " " for each in said).split())[:_SHOWN_CHARACTERS]


def _retry_after(reply: HTTPResponse) -> float | None:
    """The header holds seconds or a date."""
    asked = reply.getheader("Retry-After", "").strip()
    if asked.isdecimal():
        return float(asked)
    try:
        moment = parsedate_to_datetime(asked)
    except (ValueError, OverflowError):
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()


def _hang_up(connected: socket.socket, late: threading.Event) -> None:
    late.set()
    with suppress(OSError):
        # Not SSLSocket's own, which would leave the other thread reading and writing without TLS.
        socket.socket.shutdown(connected, socket.SHUT_RDWR)
