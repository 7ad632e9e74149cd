"""evalbook export and evalbook import: a whole project as a folder of Parquet files."""

from pathlib import Path

import click

from evalbook.cli.common import emit, json_option, with_client
from evalbook.client import Client
from evalbook.client.results import Result


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@json_option
@with_client
def export(client: Client, folder: Path, as_json: bool) -> None:
    """Write a whole project to a folder as Parquet. Again, it fetches only what is new or changed."""
    from evalbook.cli.export.folder import write

    emit(Result(write(client, folder)), as_json)


@click.command("import")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@json_option
@with_client
def import_(client: Client, folder: Path, as_json: bool) -> None:
    """Log an exported project, under its own name or --project. Again, it adds only what is new."""
    from evalbook.cli.export.restoring import read

    emit(Result(read(client, folder)), as_json)


COMMANDS = [export, import_]
