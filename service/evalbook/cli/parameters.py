"""Makes the command line's options from the parameters that protocol/parameters.py declares."""

from collections.abc import Callable
from typing import Any

import click

from evalbook.cli.common import Command, options
from evalbook.protocol.parameters import Parameter, Parameters

# A command pages, sorts and prints in its own way, and shows the usual metrics.
_NOT_OPTIONS = ("limit", "boards", "cursor", "sort", "format", "metrics")


def options_for(
    parameters: Parameters, *, without: tuple[str, ...] = (), keeping: tuple[str, ...] = ()
) -> Callable[[Command], Command]:
    """An option for each parameter. One that is not given is None or empty, so the server's default holds."""
    left_out = {*_NOT_OPTIONS, *without}.difference(keeping)
    return options(*(_option(each) for each in parameters if each.name not in left_out))


def _option(parameter: Parameter) -> Callable[[Command], Command]:
    help = parameter.help.replace("`", "")
    details: dict[str, Any] = {}
    if parameter.choices:
        details["type"] = click.Choice(parameter.choices)
    elif parameter.type == "whole":
        details["type"] = click.IntRange(int(parameter.least or 0))
    elif parameter.type == "number":
        details["type"] = float
    elif parameter.type == "flag":
        details |= {"is_flag": True, "default": None}  # Left out, it is not set at all.
    elif parameter.takes_several:
        details["multiple"] = True
        help += " Repeatable."
    if (default := parameter.default) is not None:
        help += f"  [default: {', '.join(default) if isinstance(default, list) else default}]"
    return click.option("--" + parameter.name.replace("_", "-"), help=help.strip(), **details)
