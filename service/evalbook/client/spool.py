"""Requests that wait on disk for their server, and their delivery, exactly once and in order.

A file is one JSON line and then the request's body. It holds no token.
"""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from evalbook.client.transport import Piece, Refused, Request, Transport, Unreachable

_SUFFIX = ".request"
_SET_ASIDE = "refused"


@dataclass
class Parcel:
    """One request for one run. A run in batches has several, all with the same key and `opening`."""

    key: str
    name: str
    method: str
    path: str  # For a run in batches, what follows /runs/{id}.
    content_type: str
    opening: dict[str, Any] | None = None
    body: Sequence[Piece] = ()


@dataclass
class Delivery:
    """What a pass over the spool did."""

    delivered: int = 0
    refused: list[str] = field(default_factory=list)
    waiting: int = 0
    trouble: str | None = None


class Courier:
    """Carries parcels to one server, and looks after that server's folder in the spool."""

    def __init__(self, transport: Transport, folder: Path) -> None:
        self.transport = transport
        self.folder = folder / _short_hash(transport.url)
        self._opened: dict[str, dict[str, Any]] = {}

    def send(self, parcel: Parcel, patience: float) -> Any:
        """Every step can be repeated: a run has its idempotency key, and a batch its number."""
        keyed = {"Idempotency-Key": parcel.key}
        request = Request(
            parcel.method, parcel.path, body=parcel.body, headers={"Content-Type": parcel.content_type}
        )
        if parcel.opening is None:
            request.headers |= keyed
            return _expect("id", self.transport.call(request, patience))
        run = self._opened.get(parcel.key)
        if run is None:
            opening = Request.json("POST", "/runs", parcel.opening)
            opening.headers |= keyed
            run = self._opened[parcel.key] = _expect("id", self.transport.call(opening, patience))
        request.path = f"/runs/{run['id']}{parcel.path}"
        try:
            return _expect("n", self.transport.call(request, patience))
        except Refused as refusal:
            if refusal.code == "batches_missing" and b"require" in bytes(parcel.body[0]):
                return run  # Other writers are not done. The last of them finishes the run.
            raise

    def discard(self, key: str) -> None:
        if (run := self._opened.get(key)) and run["status"] == "open":
            with suppress(Refused, Unreachable):
                self.transport.call(Request("DELETE", f"/runs/{run['id']}"), patience=30)

    def keep(self, parcel: Parcel) -> Path:
        """Writes the parcel to the spool. It is safely on disk when this returns."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / f"{time.time_ns():020}-{os.urandom(4).hex()}-{_short_hash(parcel.key)}{_SUFFIX}"
        partial = path.with_suffix(".partial")
        header = {name: value for name, value in vars(parcel).items() if name != "body"}
        try:
            with partial.open("wb") as file:
                file.write(orjson.dumps({"url": self.transport.url, **header}) + b"\n")
                file.writelines(parcel.body)
                file.flush()
                os.fsync(file.fileno())
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)
        if sys.platform != "win32":
            for folder in (self.folder, self.folder.parent):
                descriptor = os.open(folder, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)
        return path

    def set_aside(self, path: Path, reason: str) -> Path:
        target = self.folder / _SET_ASIDE / path.name
        target.parent.mkdir(mode=0o700, exist_ok=True)
        target.with_suffix(".reason").write_text(reason + "\n", encoding="utf-8")
        with suppress(FileNotFoundError):
            path.rename(target)
        return target

    def waiting(self, key: str | None = None) -> list[Path]:
        return _requests(self.folder, key)

    def refusal(self, key: str) -> str | None:
        """Why a part of this run was set aside. The rest must follow it, or the run would end up short."""
        for path in _requests(self.folder / _SET_ASIDE, key):
            with suppress(OSError):
                return path.with_suffix(".reason").read_text(encoding="utf-8").strip()
        return None

    def aside(self) -> list[Path]:
        return _requests(self.folder / _SET_ASIDE)

    def bring_back(self) -> None:
        for path in self.aside():
            path.rename(self.folder / path.name)
            path.with_suffix(".reason").unlink(missing_ok=True)

    def deliver(
        self, patience: float, seconds: float = float("inf"), each_done: Callable[[], None] = lambda: None
    ) -> Delivery:
        """Oldest first, until the server fails or `seconds` have passed. Safe beside other processes."""
        report, paths = Delivery(), self.waiting()
        deadline = time.monotonic() + seconds
        for index, path in enumerate(paths):
            try:
                self._deliver_one(path, patience, report)
            except (Unreachable, Refused) as trouble:
                report.waiting, report.trouble = len(paths) - index, str(trouble)
                break
            each_done()
            if time.monotonic() > deadline:
                report.waiting = len(paths) - index - 1
                break
        return report

    def _deliver_one(self, path: Path, patience: float, report: Delivery) -> None:
        try:
            _, parcel = _read(path)
        except FileNotFoundError:
            return
        except (ValueError, TypeError, KeyError):
            damaged = "The file is damaged."
            report.refused.append(f"{self.set_aside(path, damaged)}: {damaged}")
            return
        reason = self.refusal(parcel.key)
        if reason is None:
            try:
                self.send(parcel, patience)
            except Refused as refusal:
                if awaits_access(refusal):
                    raise
                reason = refusal.detail
        if reason is None:
            path.unlink(missing_ok=True)
            if parcel.method == "POST":  # Runs are counted, and each ends with one POST.
                report.delivered += 1
        else:
            report.refused.append(
                f"{parcel.name}: {reason} It is set aside as {self.set_aside(path, reason)}."
            )


def awaits_access(refusal: Refused) -> bool:
    """Nothing is wrong with the run itself, so it should wait for a token."""
    return refusal.status == 401 or refusal.code == "loopback_only"


def servers(folder: Path) -> list[str]:
    """The URL of every server that has requests waiting or set aside."""
    found = []
    for each in sorted(folder.glob("*/")):
        for path in [*_requests(each), *_requests(each / _SET_ASIDE)]:
            with suppress(OSError, ValueError, TypeError, KeyError):
                found.append(_read(path)[0])
                break
    return found


def _requests(folder: Path, key: str | None = None) -> list[Path]:
    ending = _SUFFIX if key is None else _short_hash(key) + _SUFFIX
    try:
        return sorted(path for path in folder.iterdir() if path.name.endswith(ending))
    except OSError:
        return []


def _read(path: Path) -> tuple[str, Parcel]:
    with path.open("rb") as file:
        header = orjson.loads(file.readline())
        return header.pop("url"), Parcel(**header, body=[file.read()])


def _expect(field: str, document: Any) -> dict[str, Any]:
    """A captive portal or another service may answer 200 to anything, and the run must not be let go."""
    if not isinstance(document, dict) or field not in document:
        raise Unreachable("The server did not answer as evalbook does. Check the URL.")
    return document


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
