"""Defaults that the server, the client and the command line share."""

import ipaddress
import os
from pathlib import Path

import platformdirs

PORT = 8000


def data_folder() -> Path:
    return platformdirs.user_data_path("evalbook", appauthor=False)


def database_url() -> str:
    return os.environ.get("EVALBOOK_DATABASE_URL") or str(data_folder() / "evalbook.db")


def webhook_hosts() -> list[str]:
    return os.environ.get("EVALBOOK_WEBHOOK_HOSTS", "").split()


def is_loopback(host: str) -> bool:
    if host in ("127.0.0.1", "localhost"):
        return True
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
