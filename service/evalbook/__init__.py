"""evalbook keeps regression evaluations. This is the client; it loads on first use."""

from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = [
    "Client",
    "EvalbookError",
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

if TYPE_CHECKING:
    from evalbook.client import (
        Client,
        EvalbookError,
        Refused,
        Unreachable,
        actuals,
        log,
        log_backtest,
        log_spark,
        open_partitioned,
        open_run,
        scorer,
    )


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'evalbook' has no attribute {name!r}")
    from evalbook import client

    return getattr(client, name)
