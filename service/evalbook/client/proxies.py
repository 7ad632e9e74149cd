"""The proxy and the certificates that the environment asks for, read as `requests` reads them."""

import ipaddress
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib import request
from urllib.parse import unquote, urlsplit

import urllib3


def proxy_for(url: str) -> str | None:
    """Only the environment is read, since asking macOS for its settings can crash a forked child."""
    parts, proxies = urlsplit(url), request.getproxies_environment()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or _is_listed(parts.hostname or "", proxies.get("no", "")):
        return None
    if request.proxy_bypass_environment(parts.netloc, proxies):  # type: ignore[attr-defined]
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


def ca_bundle() -> str | None:
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or None


def new_pool(proxy: str | None, bundle: str | None) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": 16}
    if bundle:
        options["ca_cert_dir" if Path(bundle).is_dir() else "ca_certs"] = bundle
    if proxy is None:
        return urllib3.PoolManager(**options)
    parts = urllib3.util.parse_url(proxy)
    headers = urllib3.make_headers(proxy_basic_auth=unquote(parts.auth)) if parts.auth else None
    # Without its password, which would otherwise show in error messages.
    return urllib3.ProxyManager(f"{parts.scheme}://{parts.netloc}", proxy_headers=headers, **options)
