"""Commands that follow models over time: history, watch and alerts."""

from typing import Any

import click

from evalbook.cli.common import (
    emit,
    emit_table,
    fail,
    first_rows,
    given,
    json_option,
    table_options,
    with_client,
)
from evalbook.cli.parameters import options_for
from evalbook.client import Client
from evalbook.client.monitor_results import Alerts
from evalbook.protocol import parameters


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options_for(parameters.HISTORY, without=("name",))
@click.option("--limit", type=int, help="The newest this many.  [default: all]")
@table_options
@with_client
def history(
    client: Client,
    names: tuple[str, ...],
    table_format: str | None,
    as_json: bool,
    **query: Any,
) -> None:
    """Show a metric over time, and since when it has been worse."""
    if table_format:
        emit_table(client, table_format, "/history", query | {"name": list(names)})
    else:
        emit(client.history(list(names), **given(query)), as_json)


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options_for(parameters.DRIFT, without=("name",))
@table_options
@with_client
def drift(
    client: Client, names: tuple[str, ...], table_format: str | None, as_json: bool, **query: Any
) -> None:
    """Show which features and predictions have drifted. It needs no actuals."""
    if table_format:
        emit_table(client, table_format, "/drift", query | {"name": list(names)})
    else:
        emit(client.drift(list(names), **given(query)), as_json)


@click.command()
@click.argument("watch", required=False)
@options_for(parameters.WATCH, keeping=("format",))
@click.option("--delete", is_flag=True, help="Delete the watch.")
@json_option
@with_client
def watch(client: Client, watch: str | None, delete: bool, as_json: bool, **settings: Any) -> None:
    """Set WATCH, replacing all its settings. With none, show it; with no arguments, list the watches."""
    settings = given(settings)
    if not watch and (settings or delete):
        fail("Give the watch a name, as in `evalbook watch eta-drift --name eta --every week`.")
    if delete and settings:
        fail("Give --delete with only the watch's name.")
    if watch and delete:
        client.delete_watch(watch)
    emit(client.watch(watch, **settings) if watch and not delete else client.watches(), as_json)


@click.command()
@click.argument("watch", required=False)
@click.option("--limit", type=click.IntRange(0), help="0 for all.  [default: 50, or all as JSON]")
@json_option
@with_client
def alerts(client: Client, watch: str | None, limit: int | None, as_json: bool) -> None:
    """List the alerts of every watch, or of WATCH, newest first."""
    found = first_rows(lambda most: client.alerts(watch, limit=most).alerts, limit, as_json)
    emit(Alerts(alerts=found), as_json)


COMMANDS = [history, drift, watch, alerts]
