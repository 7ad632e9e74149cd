"""The Python client. It speaks HTTP and loads nothing of the server."""

from evalbook.client.api import Client
from evalbook.client.batches import OpenRun
from evalbook.client.logger import log, open_run
from evalbook.client.posts import actuals
from evalbook.client.scorers import scorer
from evalbook.client.transport import EvalbookError, Refused, Unreachable

__all__ = [
    "Client",
    "EvalbookError",
    "OpenRun",
    "Refused",
    "Unreachable",
    "actuals",
    "log",
    "open_run",
    "scorer",
]
