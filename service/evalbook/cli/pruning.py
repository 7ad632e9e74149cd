"""The command that frees the pairs of a model's old runs."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone

import click

from evalbook.cli.common import emit, json_option, say, with_client
from evalbook.client import Client
from evalbook.wording import printable


def _day(text: str) -> date:
    with suppress(ValueError, OverflowError):
        if age := re.fullmatch("([0-9]+)d", text):
            return datetime.now(timezone.utc).date() - timedelta(days=int(age[1]))
        return date.fromisoformat(text)
    raise click.BadParameter("give a day such as 2026-01-31, or an age such as 400d.", param_hint="--before")


@click.command()
@click.argument("name")
@click.option("--before", required=True, help="A day in UTC such as 2026-01-31, or an age such as 400d.")
@click.option("--pending", is_flag=True, help="Also delete runs that have pending rows.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@json_option
@with_client
def prune(
    client: Client, name: str, before: str, pending: bool, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Delete the old runs of NAME, and keep their daily totals for its history."""
    day = _day(before)
    if not (yes or dry_run):
        for line in client.prune(name, day, pending=pending, dry_run=True).text().splitlines():
            say(line)
        question = f"Prune {name} for good? Rows from before {day} can then no longer be logged under it."
        click.confirm(printable(question), abort=True, err=True)
    emit(client.prune(name, day, pending=pending, dry_run=dry_run), as_json)


COMMANDS = [prune]
