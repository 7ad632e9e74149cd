"""Options, output and exit codes that the commands share."""

import json
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

import click
import orjson

from evalbook.client import Client
from evalbook.client.results import Result
from evalbook.protocol import progress
from evalbook.protocol.labels import exact
from evalbook.protocol.masking import masked
from evalbook.wording import printable

FAILED, BAD_INPUT, INCONCLUSIVE, UNREACHABLE = 1, 2, 3, 4
_TABLE_ROWS = 50

Command = Callable[..., Any]


def options(*declared: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(declared):
            command = option(command)
        return command

    return apply


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")


def with_client(command: Command) -> Command:
    @options(
        click.option("--project", envvar="EVALBOOK_PROJECT", show_envvar=True),
        click.option("--url", envvar="EVALBOOK_URL", show_envvar=True, help="The server."),
        click.option("--token", envvar="EVALBOOK_TOKEN", show_envvar=True),
    )
    @wraps(command)
    def run(url: str | None, token: str | None, project: str | None, **arguments: Any) -> Any:
        try:
            client = Client(url, token, project=project, strict=True)
        except ValueError as error:
            fail(str(error))
        return command(client, **arguments)

    return run


def table_options(command: Command) -> Command:
    """Adds --format, --markdown and --json. The command gets `table_format` and `as_json`."""

    @click.option("--format", type=click.Choice(["csv", "markdown"]), help="Print the whole table like this.")
    @click.option("--markdown", is_flag=True, help="Short for --format markdown.")
    @json_option
    @wraps(command)
    def run(format: str | None, markdown: bool, **arguments: Any) -> Any:
        table_format = "markdown" if markdown else format
        if format not in (None, table_format) or (table_format and arguments["as_json"]):
            flags = {"--json": arguments["as_json"], f"--format {format}": format, "--markdown": markdown}
            fail(f"{' and '.join(filter(flags.get, flags))} are different outputs. Give one of them.")
        return command(table_format=table_format, **arguments)

    return run


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that the user set."""
    return {name: value for name, value in arguments.items() if value not in (None, ())}


def pairs_of(entries: tuple[str, ...], option: str) -> dict[str, str]:
    """Parses entries written as key=value, or as key:value as in a query string."""
    split = [entry.split("=" if "=" in entry else ":", 1) for entry in entries]
    if any(len(parts) != 2 or not parts[0] for parts in split):
        raise click.BadParameter("write it as key=value.", param_hint=option)
    found = {parts[0]: parts[1] for parts in split}
    if len(found) < len(split):
        raise click.BadParameter("a key is given twice. Give each once.", param_hint=option)
    return found


def params_of(entries: tuple[str, ...]) -> dict[str, Any]:
    return dict(masked({key: _json_or_text(text) for key, text in pairs_of(entries, "--param").items()}))


def _json_or_text(text: str) -> Any:
    try:
        orjson.loads(text)  # It is strict about what JSON is, but rounds whole numbers past 64 bits.
        return exact(json.loads(text))
    except (ValueError, RecursionError):
        return text


def first_rows(fetch: Callable[[int | None], list[Any]], limit: int | None, as_json: bool) -> list[Any]:
    """Fetches up to --limit rows. Without it, JSON gets all, and a table a screenful with a note."""
    if limit is not None or as_json:
        return fetch(limit or None)
    rows = fetch(_TABLE_ROWS + 1)
    if len(rows) > _TABLE_ROWS:
        say(f"These are the first {_TABLE_ROWS}. Add --limit 0 for all.")
    return rows[:_TABLE_ROWS]


def emit(document: Any, as_json: bool, table: Result | None = None) -> None:
    if as_json:
        click.echo(orjson.dumps(document, option=orjson.OPT_INDENT_2))
    else:
        click.echo((document if table is None else table).text(most=None))


def emit_table(client: Client, table_format: str, path: str, query: dict[str, Any]) -> None:
    """Prints the table of a route as the server writes it."""
    fetch = client.csv if table_format == "csv" else client.markdown
    # As bytes, so that the file is UTF-8 whatever the terminal's encoding.
    click.echo(fetch(path, **given(query)).encode(), nl=False)


def say(message: str) -> None:
    with progress.hidden():
        click.echo(printable(message), err=True)


def fail(message: str, code: int = BAD_INPUT) -> NoReturn:
    say(f"Error: {message}")
    sys.exit(code)
