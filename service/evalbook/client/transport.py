"""One HTTP request and its reply, safe to fork. Waiting and asking again are in retries.py.

The environment's proxy and certificates are read as `requests` reads them.
"""

import hashlib
import ipaddress
import os
import urllib.request
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode, urljoin, urlsplit

import orjson
import urllib3

from evalbook import __version__
from evalbook.protocol import progress

Piece = bytes | memoryview
Reply = tuple[int, Mapping[str, str], Iterator[bytes]]  # The status, the headers and the body.

_PIECE_BYTES = 1 << 20
_pools: dict[tuple[int, float, str | None, str | None], urllib3.PoolManager] = {}


class EvalbookError(Exception):
    """The base of the errors that come from talking to a server."""


class Unreachable(EvalbookError):
    """The server did not answer, or asked for another try. The request may or may not have taken effect."""

    retry_after: float | None = None  # The seconds that the server asked for.


class Refused(EvalbookError):
    """The server answered with a problem that trying again will not mend."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(status, code, detail)
        self.status, self.code, self.detail = status, code, detail

    def __str__(self) -> str:
        return self.detail

    def reworded(self, detail: str) -> "Refused":
        return Refused(self.status, self.code, detail)


@dataclass
class Request:
    """One call to the API, whose path follows `root`."""

    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    body: Sequence[Piece] = ()
    headers: dict[str, str] = field(default_factory=dict)
    root: str = "/api/v1"
    before_piece: Callable[[], None] = lambda: None  # Called as a large body goes out.

    @classmethod
    def json(cls, method: str, path: str, document: Any) -> "Request":
        return cls(method, path, {}, [orjson.dumps(document)], {"Content-Type": "application/json"})

    @property
    def target(self) -> str:
        given = {name: "true" if value is True else value for name, value in self.query.items()}
        query = urlencode({name: value for name, value in given.items() if value is not None}, doseq=True)
        return f"{self.root}{self.path}?{query}".removesuffix("?")


class Transport:
    """Sends requests to one server, and turns every failure into Unreachable or Refused."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise ValueError("The server's URL must look like http://host:8000. A token goes in `token`.")
        self.token_id = ""  # As `evalbook token list` shows it. It grants nothing.
        self._headers = {"User-Agent": f"evalbook/{__version__}"}
        if token := (token or "").strip():
            if not (token.isascii() and token.isprintable()):
                raise ValueError("The token holds characters that no token has. Copy it again.")
            self._headers["Authorization"] = f"Bearer {token}"
            self.token_id = hashlib.sha256(token.encode()).hexdigest()[:12]

    def call(self, request: Request, timeout: float) -> Any:
        with self.stream(request, timeout) as (status, blocks):
            data = b"".join(blocks)
        try:
            return None if status == 204 else orjson.loads(data)
        except orjson.JSONDecodeError:
            raise Unreachable(f"{self.url} did not answer as evalbook does. Check the URL.") from None

    def save(self, request: Request, timeout: float, path: Path) -> None:
        with (
            progress.shown("Downloading", unit="MB") as work,
            self.stream(request, timeout) as (_, blocks),
            path.open("wb") as file,
        ):
            for block in blocks:
                work.advance(file.write(block) / 1e6)

    @contextmanager
    def stream(self, request: Request, timeout: float) -> Iterator[tuple[int, Iterator[bytes]]]:
        """`timeout` is how many seconds may pass with no byte sent or received."""
        status, headers, blocks = self._exchange(request, timeout)
        try:
            if status >= 300:
                failure = self._failure(status, headers, b"".join(blocks))
                if isinstance(failure, Unreachable) and status in (429, 503):
                    failure.retry_after = _seconds(headers.get("Retry-After"))
                raise failure
            yield status, blocks
        finally:
            if isinstance(blocks, Generator):
                blocks.close()  # Frees the connection if the caller stopped reading early.

    def _exchange(self, request: Request, timeout: float) -> Reply:
        size = sum(map(len, request.body))
        headers = self._headers | request.headers
        if size:
            headers["Content-Length"] = str(size)
        with self._as_unreachable():
            body = _in_pieces(request) if size > _PIECE_BYTES else b"".join(request.body) or None
            response = _pool(self.url, timeout).urlopen(
                request.method,
                self.url + request.target,
                body=body,
                headers=headers,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=False,
                enforce_content_length=True,  # Otherwise urllib3 1.26 takes half a reply for a whole one.
            )
        return response.status, response.headers, self._blocks(response)

    def _blocks(self, response: "urllib3.BaseHTTPResponse") -> Iterator[bytes]:
        try:
            with self._as_unreachable():
                yield from response.stream(_PIECE_BYTES)
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()

    @contextmanager
    def _as_unreachable(self) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.ReadTimeoutError as error:
            raise Unreachable(
                f"No answer from {self.url} in time. If the runs are very large, raise the client's"
                " `timeout`, or ask again later: the server caches what it has worked out."
            ) from error
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error.__context__ or error
            route = " through the proxy that the environment names" if proxy_for(self.url) else ""
            raise Unreachable(
                f"No answer from {self.url}{route} ({cause}). Check that `evalbook serve` is running there,"
                " or set EVALBOOK_URL."
            ) from error

    def _failure(self, status: int, headers: Mapping[str, str], data: bytes) -> EvalbookError:
        if status < 400 and "Location" in headers:
            # It is not followed, since the token was given for this address only.
            moved = urljoin(self.url, headers["Location"].partition("/api/v1/")[0] or "/").rstrip("/")
            return Unreachable(
                f"{self.url} has moved to {moved}. If you trust that address, set EVALBOOK_URL to it, and"
                f" send it what waits with `evalbook sync --url {moved} --moved-from {self.url}`."
            )
        try:
            problem = orjson.loads(data)
            code, detail = str(problem["code"]), str(problem["detail"])
        except (orjson.JSONDecodeError, KeyError, TypeError):
            if status == 413:
                return Refused(
                    status,
                    "limit_exceeded",
                    f"A proxy at {self.url} refused the body as too large. Raise its limit.",
                )
            return Unreachable(
                f"{self.url} answered {status}, and not as evalbook does. Check the URL and any proxy."
            )
        if code == "token_required":
            detail = f"{self.url} needs a token. Set EVALBOOK_TOKEN to one."
        temporary = (
            status == 429
            or code in ("incomplete_body", "batch_arrived")
            or (status >= 500 and "damaged" not in code)
        )
        if temporary:
            return Unreachable(f"{self.url} answered {status}: {detail}")
        return Refused(status, code, detail)


def _seconds(retry_after: str | None) -> float | None:
    """The header holds seconds or a date."""
    with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return urllib3.Retry().parse_retry_after(retry_after) if retry_after else None
    return None


def _pool(url: str, timeout: float) -> urllib3.PoolManager:
    """A pool for each process and timeout.

    A forked child must not share its parent's sockets, and urllib3 1.26 sends on a reused socket with the
    timeout of the request before.
    """
    proxy, bundle = proxy_for(url), os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    key = (os.getpid(), timeout, proxy, bundle)
    if key not in _pools:
        _pools[key] = _new_pool(proxy, bundle)
    return _pools[key]


def _in_pieces(request: Request) -> Iterator[bytes]:
    """The body in short pieces. A socket's timeout covers one send, so this makes it one on progress."""
    for part in (memoryview(each) for each in request.body):
        for start in range(0, len(part), _PIECE_BYTES):
            piece = bytes(part[start : start + _PIECE_BYTES])
            request.before_piece()
            yield piece


def proxy_for(url: str) -> str | None:
    """The environment's proxy for this URL. Asking macOS for its settings could crash a forked child."""
    parts, proxies = urlsplit(url), urllib.request.getproxies_environment()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or _is_listed(parts.hostname or "", proxies.get("no", "")):
        return None
    if urllib.request.proxy_bypass_environment(parts.netloc, proxies):  # type: ignore[attr-defined]
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    # A proxy elsewhere cannot reach a server here, and would be sent the token and the data in the clear.
    return None if _is_here(url) and not _is_here(proxy) else proxy


def _is_here(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host == "localhost" or _is_listed(host, "127.0.0.0/8,::1,0.0.0.0")


def _is_listed(host: str, no_proxy: str) -> bool:
    """The standard library matches names, but not networks such as 10.0.0.0/8."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def _new_pool(proxy: str | None, bundle: str | None) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": 16}
    if bundle:
        options["ca_cert_dir" if Path(bundle).is_dir() else "ca_certs"] = bundle
    if proxy is None:
        return urllib3.PoolManager(**options)
    parts = urllib3.util.parse_url(proxy)
    headers = urllib3.make_headers(proxy_basic_auth=unquote(parts.auth)) if parts.auth else None
    # Without its password, which would otherwise show in error messages.
    return urllib3.ProxyManager(f"{parts.scheme}://{parts.netloc}", proxy_headers=headers, **options)
