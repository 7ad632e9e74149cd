"""The command that lists the models, gives one a new baseline, or retires it."""

from typing import Any

import click

from evalbook.cli.common import emit, emit_table, fail, given, table_options, with_client
from evalbook.cli.parameters import options_for
from evalbook.client import Client
from evalbook.protocol import parameters


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options_for(parameters.MODELS, without=("name",))
@click.option("--baseline-from", metavar="DAY", help="Judge NAME only from this day on. `none` undoes it.")
@click.option("--retired/--no-retired", default=None, help="Retire NAME until it logs again, or undo that.")
@table_options
@with_client
def models(
    client: Client,
    names: tuple[str, ...],
    baseline_from: str | None,
    retired: bool | None,
    table_format: str | None,
    as_json: bool,
    **query: Any,
) -> None:
    """List the models, with those that need attention first."""
    settings: dict[str, Any] = {} if retired is None else {"retired": retired}
    if baseline_from is not None:
        settings["baseline_from"] = None if baseline_from == "none" else baseline_from
    if settings and not names:
        fail("Name the model, as in `evalbook models eta --retired`.")
    for name in names if settings else ():
        client.edit_model(name, **settings)
    if table_format:
        emit_table(client, table_format, "/models", query | {"name": list(names)})
    else:
        emit(client.models(list(names), **given(query)), as_json)


COMMANDS = [models]
