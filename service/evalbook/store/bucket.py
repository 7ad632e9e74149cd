"""One prefix of an S3 bucket, through obstore. Whatever goes wrong with it comes out as a Problem."""

import json
import logging
import math
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

from evalbook.errors import Conflict, Invalid, Panic, Unavailable, catchable_panics, quoted
from evalbook.times import microseconds

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Store

MARKER = "evalbook.json"  # Says which store the prefix belongs to.
FOLDER = "chunks"

_URL = re.compile(r"s3://[A-Za-z0-9][\w.-]*(/(?!\.\.?(/|$))[\w.=-]+)*", re.ASCII)
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_ENDPOINT = re.compile(
    r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w./~%=-]*)?", re.ASCII | re.IGNORECASE
)
_SIGNED_WITH = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
)
_DELETES_AT_ONCE = 16
_SILENCE = timedelta(seconds=10)
_MARKER_SILENCE = timedelta(seconds=3)

logger = logging.getLogger("evalbook")


def checked_url(url: str) -> str:
    if not _URL.fullmatch(url.rstrip("/")):
        raise Invalid(
            "invalid_chunks",
            f"--chunks must be s3://bucket/prefix, in letters, digits and ._=-, and not {quoted(url)}."
            " The endpoint goes in AWS_ENDPOINT_URL.",
        )
    return url.rstrip("/")


def check_setup() -> None:
    """obstore panics on some settings, at each request. No error repeats a value, which may hold a secret."""
    if find_spec("obstore") is None:
        raise Invalid(
            "missing_extra", "Pairs in an object store need obstore. Run `pip install 'evalbook[s3]'`."
        )
    for name in _ENDPOINTS:
        if name in os.environ and not _ENDPOINT.fullmatch(os.environ[name]):
            raise Invalid(
                "invalid_setting",
                f"{name} must be a URL such as https://minio:9000, with its http:// or https://, and with no"
                " user name, space or line break. For Amazon S3, unset it.",
            )
    for name in _SIGNED_WITH:
        value = os.environ.get(name, "")
        if value != value.strip() or not value.isprintable():
            raise Invalid(
                "invalid_setting",
                f"{name} has a line break or another unprintable character, or a space at one end. Set it to"
                " the value alone.",
            )


class Bucket:
    """It makes no request until it is used, since obstore hangs in a process that was forked after one."""

    def __init__(self, url: str, store_id: str) -> None:
        self.url = url
        self._store_id = store_id
        self._confirmed = False
        self._failing = False
        self._asking = threading.Lock()

    def get(self, name: str, most_bytes: float = math.inf) -> bytes | None:
        """None if it is missing, or larger."""
        self.confirm()
        with self._errors(), suppress(FileNotFoundError):
            reply = self._objects.get(f"{FOLDER}/{name}")
            return reply.bytes().to_bytes() if reply.meta["size"] <= most_bytes else None
        self.signature()  # A missing bucket and a wrong endpoint answer 404 too, and neither is damage.
        return None

    def put(self, name: str, data: bytes | memoryview) -> None:
        self.confirm()
        with self._errors():
            self._objects.put(f"{FOLDER}/{name}", data, max_concurrency=2)

    def delete(self, names: Sequence[str]) -> None:
        """A request for each, since not every store has DeleteObjects."""

        def delete_one(name: str) -> None:
            with suppress(FileNotFoundError):  # Some stores answer 404 for one that is gone already.
                self._objects.delete(f"{FOLDER}/{name}")

        self.confirm()
        with self._errors(), ThreadPoolExecutor(_DELETES_AT_ONCE, "evalbook-delete") as pool:
            list(pool.map(delete_one, names))

    def page(self, after: str, size: int) -> dict[str, int]:
        """The next names, each with the time at which it was written."""
        self.confirm()
        with self._errors():
            pages = self._objects.list(FOLDER, offset=f"{FOLDER}/{after}" if after else None, chunk_size=size)
            found = next(iter(pages), [])
        return {
            each["path"].removeprefix(f"{FOLDER}/"): microseconds(each["last_modified"]) for each in found
        }

    def signature(self) -> str:
        """What the marker was last given by `mark`. Raises unless the prefix is this store's."""
        check_setup()
        with self._errors():
            marker = self._read_marker()
        if marker is None or marker.get("store") != self._store_id:
            self._confirmed, self._failing = False, True
            fix = (
                "`evalbook check --repair` writes it again" if marker is None else "restore this store's own"
            )
            raise Unavailable(
                "wrong_object_store",
                f"{self.url}/{MARKER} is {'missing' if marker is None else 'from another store'}. Check the"
                f" bucket and AWS_ENDPOINT_URL. If they are right, {fix}.",
            )
        self._confirmed, self._failing = True, False
        return marker.get("turn", "")

    def mark(self, signature: str) -> None:
        with self._errors():
            self._markers.put(MARKER, self._marker(signature))

    def mark_if_unmarked(self) -> bool:
        check_setup()
        from obstore.exceptions import AlreadyExistsError

        with self._errors(), suppress(AlreadyExistsError):
            if self._read_marker() is None:
                self._markers.put(MARKER, self._marker(""), mode="create")
                return True
        return False

    def claim(self) -> None:
        """Takes an unused prefix. A child process does it, because this one may yet be forked."""
        check_setup()
        command = [sys.executable, "-m", __name__, self.url, self._store_id]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise Conflict("cannot_use_chunks", done.stdout.strip() or done.stderr.strip())

    def _claim_here(self) -> str | None:
        """Gives the reason if it cannot."""
        try:
            with self._errors():
                has_chunks = any(self._objects.list(FOLDER, chunk_size=1))
            if not has_chunks:
                self.mark_if_unmarked()
            self.signature()
        except Unavailable as problem:
            if problem.__cause__:
                return (
                    f"{self.url} cannot be used. Check that the bucket exists, and the AWS_* settings."
                    f" The cause: {_summary(problem.__cause__)}"
                )
            return (
                f"{self.url} belongs to another evalbook database, and each would delete the other's pairs."
                " Give --chunks a prefix of its own, or empty this one if that database is gone for good."
            )
        return None

    def confirm(self) -> None:
        """Reads the marker at first, and after a failure. In an outage, only one caller waits."""
        while not self._confirmed:
            if self._asking.acquire(timeout=0.25):
                try:
                    if not self._confirmed:
                        self.signature()
                    return
                finally:
                    self._asking.release()
            if self._failing:
                raise _unavailable()

    def _marker(self, signature: str) -> bytes:
        return json.dumps({"store": self._store_id, "turn": signature}).encode()

    def _read_marker(self) -> dict[str, str] | None:
        try:
            marker = json.loads(self._markers.get(MARKER).bytes().to_bytes())
        except FileNotFoundError:
            return None
        except (json.JSONDecodeError, UnicodeDecodeError):
            return {}
        return marker if isinstance(marker, dict) else {}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            with catchable_panics():
                yield
        except (BaseError, OSError, ValueError, Panic) as error:
            self._confirmed, self._failing = False, True
            logger.error("object store error: %s", _summary(error))
            raise _unavailable() from error

    @cached_property
    def _objects(self) -> "S3Store":
        return _client(self.url, _SILENCE)

    @cached_property
    def _markers(self) -> "S3Store":
        return _client(self.url, _MARKER_SILENCE)


def _client(url: str, silence: timedelta) -> "S3Store":
    from obstore.store import S3Store

    options: ClientConfig = {
        "connect_timeout": _MARKER_SILENCE,
        "read_timeout": silence,
        "timeout": timedelta(minutes=10),
    }
    if any(os.environ.get(name, "").lower().startswith("http://") for name in _ENDPOINTS):
        options["allow_http"] = True
    # The client retries too, so a request should not sit through an outage.
    return S3Store.from_url(
        url,
        disable_bulk_delete=True,
        client_options=options,
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=2)},
    )


def _summary(error: BaseException) -> str:
    return " ".join(str(error).partition("\n\nDebug source")[0].split())[:600]


def _unavailable() -> Unavailable:
    return Unavailable(
        "object_store_unavailable",
        "The object store cannot be reached, or refuses the request. Try again shortly; a logged error"
        " has the cause.",
    )


if __name__ == "__main__":
    if refusal := Bucket(*sys.argv[1:])._claim_here():
        print(refusal)
        sys.exit(1)
