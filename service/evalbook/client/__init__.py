"""The Python client. It speaks HTTP and loads nothing of the server."""

from evalbook.client.api import Client
from evalbook.client.batches import OpenRun
from evalbook.client.logger import log, log_backtest, open_run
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
    "log_backtest",
    "open_run",
    "scorer",
]
