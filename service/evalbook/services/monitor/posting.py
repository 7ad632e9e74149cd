"""One signed POST to a webhook.

It uses http.client, which follows no redirect, logs no URL, and lets a deadline close its socket.
"""

import socket
import ssl
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from standardwebhooks import Webhook

from evalbook import __version__
from evalbook.domain.webhooks import Address
from evalbook.errors import Unavailable

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 10.0


def post(address: Address, secret: str, id: str, body: bytes) -> None:
    """Raises unless the answer is 2xx. The error names only the host, and repeats nothing that it sent."""
    moment = datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"evalbook/{__version__}",
        "webhook-id": id,
        "webhook-timestamp": str(int(moment.timestamp())),
        "webhook-signature": Webhook(secret).sign(id, moment, body.decode()),
    }
    try:
        status = _status(address, headers, body)
    except TimeoutError:
        failure = "did not answer in time"
    except ssl.SSLCertVerificationError as error:
        failure = f"has a certificate that is not trusted ({error.verify_message})"
    except HTTPException:
        failure = "gave no HTTP answer"
    except OSError as error:
        failure = f"could not be reached ({error.strerror})"
    else:
        if 200 <= status < 300:
            return
        failure = f"answered {status}" + (", and redirects are not followed" if 300 <= status < 400 else "")
    raise Unavailable("not_delivered", f"{address.host} {failure}.")


def _status(address: Address, headers: dict[str, str], body: bytes) -> int:
    """The reply's body is never read, and http.client bounds its headers."""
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
                return reply.status
        except (OSError, HTTPException):
            if late.is_set():
                raise TimeoutError from None
            raise
        finally:
            deadline.cancel()


def _hang_up(connected: socket.socket, late: threading.Event) -> None:
    late.set()
    with suppress(OSError):
        # Not SSLSocket's own, which would leave the other thread reading and writing without TLS.
        socket.socket.shutdown(connected, socket.SHUT_RDWR)
