"""`--format csv`, for the commands that print a table."""

from typing import Any

import click

from evalbook.cli.common import fail, given
from evalbook.client import Client

csv_option = click.option(
    "--format",
    "as_csv",
    type=click.Choice(["csv"]),
    help="Print the whole table as CSV, with a column for each metric, param and tag.",
)


def emit_csv(client: Client, path: str, query: dict[str, Any], as_json: bool) -> None:
    if as_json:
        fail("--json and --format csv are different outputs. Give one of them.")
    # As bytes, so that the file is UTF-8 whatever the terminal's encoding.
    click.echo(client.csv(path, **given(query)).encode(), nl=False)
