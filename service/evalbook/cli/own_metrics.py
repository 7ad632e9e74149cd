"""Commands for a project's own metrics."""

from typing import Any

import click

from evalbook.cli.common import emit, json_option, with_client
from evalbook.client import Client


@click.group()
def metric() -> None:
    """Define, list and delete the project's own metrics."""


# A formula may begin with a minus sign, which would otherwise be taken for an option.
@metric.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("name")
@click.argument("formula")
@click.option(
    "--better", type=click.Choice(["lower", "higher", "nearer zero"]), default="lower", show_default=True
)
@click.option("--unit", help="Shown beside its values, such as EUR.")
@json_option
@with_client
def define(client: Client, as_json: bool, **definition: Any) -> None:
    """Create the metric NAME, or replace it. Old runs get it too."""
    emit(client.define_metric(**definition), as_json)


@metric.command("list")
@json_option
@with_client
def list_metrics(client: Client, as_json: bool) -> None:
    """List the metrics that the project has defined."""
    emit(client.own_metrics(), as_json)


@metric.command()
@click.argument("name")
@json_option
@with_client
def delete(client: Client, name: str, as_json: bool) -> None:
    """Delete the metric NAME, and list those that remain."""
    client.delete_metric(name)
    emit(client.own_metrics(), as_json)


COMMANDS = [metric]
