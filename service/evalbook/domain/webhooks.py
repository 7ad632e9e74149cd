"""Webhook URLs, and the hosts that an operator lets the server call.

The grammar is strict, and calls are made from the parts found here, so no second parser finds another host.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from evalbook.errors import Invalid, quoted

_AUTHORITY = r"(?P<host>[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?"
_HOST = re.compile(_AUTHORITY, re.ASCII | re.IGNORECASE)
_URL = re.compile(rf'(?P<scheme>https?)://{_AUTHORITY}(?P<target>[/?][!"$-~]*)?', re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    secure: bool
    host: str
    port: int
    target: str  # The path and the query.


def parse(url: str) -> Address:
    """The parts of a webhook's URL. Errors never repeat the URL, whose path is often a secret."""
    found = _URL.fullmatch(url)
    if not found or not _has_valid_port(found):
        raise Invalid(
            "invalid_webhook",
            "`webhook` must be a URL such as https://hooks.example.com/path, in ASCII, with no user name,"
            " password, space or #fragment.",
        )
    secure = found["scheme"].lower() == "https"
    port = int(found["port"] or (443 if secure else 80))
    return Address(secure, found["host"].lower(), port, "/" + (found["target"] or "").removeprefix("/"))


class WebhookHosts:
    """The allow-list. An entry is a host, on any port, or host:port, and commas or spaces part entries."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self._listed = {_entry(each) for text in entries for each in text.replace(",", " ").split()}

    def admit(self, url: str) -> Address:
        address = parse(url)
        if self._listed.isdisjoint({(address.host, None), (address.host, address.port)}):
            raise Invalid(
                "webhook_host_not_allowed",
                f"This server may not call {quoted(address.host)} on port {address.port}. Its operator can"
                " allow that with `evalbook serve --webhook-host HOST`, or EVALBOOK_WEBHOOK_HOSTS.",
            )
        return address


def _entry(text: str) -> tuple[str, int | None]:
    found = _HOST.fullmatch(text)
    if not found or not _has_valid_port(found):
        raise Invalid(
            "invalid_webhook_host",
            "Each --webhook-host (EVALBOOK_WEBHOOK_HOSTS) must be a host such as hooks.example.com or"
            " hooks.example.com:8443, with no scheme, path or wildcard.",
        )
    return found["host"].lower(), int(found["port"]) if found["port"] else None


def _has_valid_port(found: re.Match[str]) -> bool:
    return found["port"] is None or 0 < int(found["port"]) < 2**16
