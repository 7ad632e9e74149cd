"""evalbook log --backtest: the files are read here, and the client does the rest."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from evalbook.cli.common import fail, given
from evalbook.cli.pair_files import header_option, opened
from evalbook.client import Client
from evalbook.client.results import Runs
from evalbook.formats.sheet import ReadOptions
from evalbook.ingest.table import type_whole_column
from evalbook.protocol.roles import SCALES, USUAL_NAMES, Roles

_SETTLED = ("id", "group", "output", *SCALES, "quantile", "repeats", "totals")
_PASSED_ON = ("actual", "time", "weight", "ignore", "missing")


def log(
    client: Client, file: str, models: Sequence[str], reading: Mapping[str, Any], arguments: dict[str, Any]
) -> Runs:
    reading = given(dict(reading))
    for option in _SETTLED:
        if option in reading:
            fail(f"--{option.replace('_', '-')} does not go with --backtest. See docs/backtests.md.")
    arguments = arguments | {option: reading.pop(option) for option in _PASSED_ON if option in reading}
    if "header" in reading:
        reading["header"] = header_option(reading["header"])
    options = ReadOptions(**reading)
    series = list(arguments.get("series", [USUAL_NAMES["group"]]))
    roles = Roles(id=series, time=arguments.get("time", "ds"))
    if "train" in arguments:
        arguments["train"] = _read(arguments["train"], roles, options)
    cv = _read(file, roles, options)
    try:
        return client.log_backtest(cv, models=models, **arguments)
    except (TypeError, ValueError) as error:
        fail(str(error).replace("`models`", "--predicted").replace("`features`", "--feature"))


def _read(path: str, roles: Roles, options: ReadOptions) -> pl.DataFrame:
    with opened(path, options) as sheet:
        if sheet.text_holds != "anything":
            return sheet.frame
        return pl.DataFrame(
            [type_whole_column(each, roles, sheet.separator, options) for each in sheet.frame]
        )
