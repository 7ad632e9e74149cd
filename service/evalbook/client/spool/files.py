"""The files in which uploads wait for their server.

    SPOOL/server/for-project/queue/number-random-run.request

A project folder holds what was logged for one project, or with one token if no project was named. A queue
holds what was logged under one name. So nothing here has to list the files of others. A file is one JSON line
and then the request's body. It holds no token.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson

from evalbook.client.spool.uploads import Upload
from evalbook.protocol import frame

DAMAGE = (ValueError, TypeError, KeyError, AttributeError)  # What reading a damaged file raises.

_SUFFIX = ".request"
_SET_ASIDE = "refused"
_NEWEST = "newest"  # In `refused`: for each name, an empty file for each refusal that no run has followed.
_FOLLOWED = ".followed"
_PROJECT_PREFIX = "for-"
# Release 0.1.0 numbered files by the clock, in nanoseconds. Those sort before these.
_FIRST_NUMBER = 10**19
_THIS_MACHINE = ("127.0.0.1", "localhost", "[::1]")


class Spool:
    """One server's part of the spool folder."""

    def __init__(self, root: Path, url: str) -> None:
        self.url = url
        self._root = root
        # Release 0.1.0 had a folder for each spelling, so all are read. Only the first is written.
        self._spellings = [_short_hash(each) for each in spellings(url)]
        self.folder = root / self._spellings[0]
        self.fallback = _fallback_root(root) / self.folder.name

    def append(self, upload: Upload) -> Path:
        """Puts the upload at the end of its queue. It is safely on disk when this returns."""
        # Once a name waits in the fallback folder it goes on there, which keeps its order.
        if not any(self.fallback in queue.parents for queue in self.queues_of(upload.name)):
            with suppress(OSError):
                return self._write(self.folder, upload, _FIRST_NUMBER)
        # Containers often have a read-only home, which must not cost the job.
        self.fallback.parent.mkdir(mode=0o700, exist_ok=True)
        if not _is_ours(self.fallback.parent):
            raise PermissionError(f"{self._root} cannot be written. Set EVALBOOK_SPOOL to a folder that can.")
        return self._write(self.fallback, upload, 2 * _FIRST_NUMBER)

    def project_folders(self) -> list[Path]:
        for folder in self._folders():
            for loose in _requests(folder):  # Left by release 0.1.0, or brought back from `refused`.
                with suppress(OSError):
                    self._enqueue(loose)
        entries = [entry for folder in self._folders() for entry in _entries(folder)]
        return [entry for entry in entries if entry.name.startswith(_PROJECT_PREFIX)]

    def queues(self, project_folders: Iterable[Path]) -> Iterator[Path]:
        return (queue for folder in project_folders for queue in _entries(folder))

    def queues_of(self, name: str) -> list[Path]:
        queues = [project_folder / _short_hash(name) for project_folder in self.project_folders()]
        return [queue for queue in queues if any(_entries(queue))]

    def sample(self, queues: Iterable[Path]) -> Upload | None:
        """Any one of the uploads in these queues, without its body."""
        for queue in queues:
            for path in _entries(queue):
                if upload := peek(path):
                    return upload
        return None

    def waiting(self, name: str | None = None) -> list[Path]:
        queues = self.queues_of(name) if name else self.queues(self.project_folders())
        return [path for queue in queues for path in _requests(queue)]

    def discard(self, path: Path) -> None:
        self.remove(path)
        for suffix in (".reason", _FOLLOWED):
            path.with_suffix(suffix).unlink(missing_ok=True)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        _drop_if_empty(path.parent)

    def set_aside(self, path: Path, reason: str) -> Path:
        target = (self.fallback if self.fallback in path.parents else self.folder) / _SET_ASIDE / path.name
        target.parent.mkdir(mode=0o700, exist_ok=True)
        target.with_suffix(".reason").write_text(reason + "\n", encoding="utf-8")
        if not target.with_suffix(_FOLLOWED).exists():  # A retry that fails does not make it the newest.
            mark = target.parent / _NEWEST / path.parent.name / path.name
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
        with suppress(FileNotFoundError):
            path.rename(target)
        _drop_if_empty(path.parent)
        return target

    def refused(self) -> list[Path]:
        return [path for folder in self._folders() for path in _requests(folder / _SET_ASIDE)]

    def newest_refused(self, name: str) -> list[Path]:
        """What was set aside under this name, with no later run since."""
        homes = [folder / _SET_ASIDE for folder in self._folders()]
        paths = [home / mark.name for home in homes for mark in _entries(home / _NEWEST / _short_hash(name))]
        return [path for path in paths if path.exists()]

    def mark_followed(self, path: Path, name: str) -> None:
        """Notes that a later run of this name has reached the server since this one was refused."""
        (path.parent / _NEWEST / _short_hash(name) / path.name).replace(path.with_suffix(_FOLLOWED))

    def refusal(self, key: str) -> str | None:
        """Why a part of this run was set aside. The rest must follow it, or the run would end up short."""
        run = _short_hash(key)
        for path in self.refused():
            if _run_of(path.name) == run:
                return reason_for(path)
        return None

    def bring_back(self, name: str | None = None) -> None:
        """Makes what was refused wait again."""
        for path in self.refused():
            if name and not ((upload := peek(path)) and upload.name == name):
                continue
            path.with_suffix(".reason").unlink(missing_ok=True)
            path.rename(path.parents[1] / path.name)

    def _folders(self) -> list[Path]:
        roots = [self._root, *filter(_is_ours, [self.fallback.parent])]
        return [root / spelling for root in roots for spelling in self._spellings]

    def _write(self, folder: Path, upload: Upload, first: int) -> Path:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = f"{first + _count(folder)}-{os.urandom(4).hex()}-{_short_hash(upload.key)}{_SUFFIX}"
        partial = (folder / name).with_suffix(".partial")
        header = {name: value for name, value in vars(upload).items() if name != "body"}
        try:
            with partial.open("wb") as file:
                file.write(orjson.dumps({"url": self.url, **header}) + b"\n")
                file.writelines(upload.body)
                file.flush()
                os.fsync(file.fileno())
            path = _move(partial, _queue(folder, upload) / name)
        finally:
            partial.unlink(missing_ok=True)
        for parent in path.parents[:4]:
            _flush(parent)
        return path

    def _enqueue(self, loose: Path) -> None:
        try:
            upload = _without_body(loose)
        except DAMAGE:
            self.set_aside(loose, "The file is damaged.")
            return
        _move(loose, _queue(loose.parent, upload) / loose.name)


def in_order(queues: Iterable[Path]) -> Iterator[Path]:
    """Run by run, as they were begun. Batches come before their finish, whatever clock numbered them."""
    # Plain names, since making a Path of each is slow and delivery may stop at the first.
    homes: dict[str, Path] = {}
    for queue in queues:
        with suppress(OSError):
            homes |= dict.fromkeys(os.listdir(queue), queue)  # noqa: PTH208
    runs: dict[str, list[str]] = {}
    for name in sorted(homes):
        if name.endswith(_SUFFIX):
            runs.setdefault(_run_of(name), []).append(name)
    for names in runs.values():
        yield from sorted((homes[name] / name for name in names), key=_sending_order)


def _sending_order(path: Path) -> int:
    """0 for a batch, 1 for an end mark, which is the only batch in JSON, and 2 for a finish."""
    with suppress(OSError, *DAMAGE):
        header = _header(path)
        return 2 if header["method"] == "POST" else int(header["content_type"] == "application/json")
    return 0


def by_run(paths: Iterable[Path]) -> list[list[Path]]:
    runs: dict[str, list[Path]] = {}
    for path in sorted(paths, key=lambda path: path.name):
        runs.setdefault(_run_of(path.name), []).append(path)
    return list(runs.values())


def reason_for(set_aside: Path) -> str:
    with suppress(OSError):
        return set_aside.with_suffix(".reason").read_text(encoding="utf-8").strip()
    return "A part of this run was set aside."


def peek(path: Path) -> Upload | None:
    """The upload without its body, unless the file is gone or damaged."""
    with suppress(FileNotFoundError, *DAMAGE):
        return _without_body(path)
    return None


def read(path: Path) -> Upload:
    with path.open("rb") as file:
        file.readline()
        return replace(_without_body(path), body=[file.read()])


def servers(root: Path) -> list[str]:
    """The URL of every server that has requests waiting or set aside."""
    found = {}
    for each in [root, *filter(_is_ours, [_fallback_root(root)])]:
        for folder in _entries(each):
            for path in folder.rglob("*" + _SUFFIX):
                with suppress(OSError, *DAMAGE):
                    url = _header(path)["url"]
                    found[spellings(url)[0]] = url
                    break
    return sorted(found.values())


def _header(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        header: dict[str, Any] = orjson.loads(file.readline())
        if "project" not in header:  # Release 0.1.0 kept it only among the run's labels.
            labels = header["opening"] or orjson.loads(frame.split(file.read())[0])
            header["project"] = labels.get("project")
    return header


def _without_body(path: Path) -> Upload:
    return Upload(**{name: value for name, value in _header(path).items() if name != "url"})


def _queue(folder: Path, upload: Upload) -> Path:
    owner = f"project {upload.project}" if upload.project else f"token {upload.token_id}"
    return folder / (_PROJECT_PREFIX + _short_hash(owner)) / _short_hash(upload.name)


def _move(source: Path, target: Path) -> Path:
    while True:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            return source.rename(target)
        except (FileNotFoundError, FileExistsError):
            # Another process may have removed the queue just now, for being empty.
            if not source.exists() or target.parent.is_file():
                raise


def _drop_if_empty(queue: Path) -> None:
    with suppress(OSError):
        queue.rmdir()


def _count(folder: Path) -> int:
    """The next number. Appending is atomic, so the file's length counts across processes with no lock."""
    with (folder / "counter").open("ab", buffering=0) as file:
        file.write(b".")
        os.fsync(file.fileno())
        return file.tell()


def _flush(folder: Path) -> None:
    if sys.platform != "win32":
        with suppress(FileNotFoundError):  # Another process has delivered the file already.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _fallback_root(root: Path) -> Path:
    """Where requests go when `root` cannot be written. Every process that uses `root` finds it."""
    owner = "" if sys.platform == "win32" else os.getuid()
    try:
        return Path(tempfile.gettempdir(), "evalbook-spool-" + _short_hash(f"{owner} {root}"))
    except OSError:  # No temporary folder can be written either.
        return root / "spare"


def _is_ours(folder: Path) -> bool:
    """Anyone can make a folder of that name among the temporary files."""
    try:
        owner = folder.lstat().st_uid
    except OSError:
        return False
    return sys.platform == "win32" or owner == os.getuid()


def _entries(folder: Path) -> Iterator[Path]:
    """Lazy, so that taking the first costs the same in a folder of any size."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield folder / entry.name


def _requests(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.name.endswith(_SUFFIX)]


def _run_of(file_name: str) -> str:
    return file_name.removesuffix(_SUFFIX).rpartition("-")[2]


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def spellings(url: str) -> list[str]:
    """Every way to write this address. The first is the same for all of them."""
    parts = urlsplit(url)
    for host in _THIS_MACHINE:
        if parts.hostname == host.strip("[]"):
            port = parts.netloc[len(host) :]
            return [parts._replace(netloc=each + port).geturl() for each in _THIS_MACHINE]
    return [url]


def same_server(first: str, second: str) -> bool:
    return spellings(first) == spellings(second)
