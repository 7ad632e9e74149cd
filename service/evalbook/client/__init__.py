"""The Python client. It speaks HTTP and loads nothing of the server."""

from evalbook.client.api import Client
from evalbook.client.batches import OpenRun
from evalbook.client.integrations.scikit_learn import scorer
from evalbook.client.logger import log, log_backtest, log_spark, open_partitioned, open_run
from evalbook.client.partitions import PartitionedRun, Receipt
from evalbook.client.posts import actuals
from evalbook.client.transport import EvalbookError, Refused, Unreachable

__all__ = [
    "Client",
    "EvalbookError",
    "OpenRun",
    "PartitionedRun",
    "Receipt",
    "Refused",
    "Unreachable",
    "actuals",
    "log",
    "log_backtest",
    "log_spark",
    "open_partitioned",
    "open_run",
    "scorer",
]
