"""Which URLs mean one server, as far as the spool is concerned."""

from urllib.parse import urlsplit

_THIS_MACHINE = ("127.0.0.1", "localhost", "[::1]")


def spellings(url: str) -> list[str]:
    """Every way to write this address. The first is the same for all of them."""
    parts = urlsplit(url)
    for host in _THIS_MACHINE:
        if parts.hostname == host.strip("[]"):
            port = parts.netloc[len(host) :]
            return [parts._replace(netloc=each + port).geturl() for each in _THIS_MACHINE]
    return [url]


def same(first: str, second: str) -> bool:
    return spellings(first) == spellings(second)
