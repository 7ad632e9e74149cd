"""The Python client. It speaks HTTP and loads nothing of the server."""

from evalbook.client.api import Client
from evalbook.client.logger import OpenRun, log, open_run
from evalbook.client.scorers import scorer
from evalbook.client.transport import EvalbookError, Refused, Unreachable

__all__ = ["Client", "EvalbookError", "OpenRun", "Refused", "Unreachable", "log", "open_run", "scorer"]
