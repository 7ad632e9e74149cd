"""Commands that ask about stored runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from evalbook.cli.common import (
    emit,
    emit_table,
    fail,
    first_rows,
    given,
    say,
    table_options,
    with_client,
)
from evalbook.cli.log import file_options, take_file_options
from evalbook.cli.parameters import options_for
from evalbook.client import Client
from evalbook.client.results import Result, Run, Runs
from evalbook.client.transport import Refused
from evalbook.loading import uncollected
from evalbook.protocol import parameters
from evalbook.wording import printable

_FILE_ENDINGS = (
    ".csv",
    ".tsv",
    ".txt",
    ".parquet",
    ".arrow",
    ".feather",
    ".json",
    ".jsonl",
    ".ndjson",
    ".xlsx",
    ".gz",
)

_AGGREGATION = parameters.names(parameters.AGGREGATION)
_ALSO_ROLES = ("group", "time")  # Their options come with those for files.
_html_option = click.option(
    "--html", type=click.Path(dir_okay=False), help="Also save the page as one file, such as report.html."
)


@contextmanager
def _subjects(
    client: Client, names: Sequence[str], arguments: dict[str, Any]
) -> Iterator[tuple[Client, Sequence[str | Run]]]:
    """The runs that a command is about: on the server, or read from files."""
    reading, predicted = take_file_options(arguments), arguments.pop("predicted")
    are_files = [name == "-" or Path(name).is_file() for name in names]
    if names and all(are_files):
        if unused := given(
            {name: arguments.get(name) for name in ("split", "dataset", "revision", "a_runs", "b_runs")}
        ):
            fail(
                f"--{min(unused).replace('_', '-')} chooses among stored runs, and does not apply to a file."
            )
        with uncollected():
            from evalbook.cli import local

            with local.logged(names, reading, predicted) as found:
                yield found
        return
    for name, is_file in zip(names, are_files, strict=True):
        if not is_file and (any(are_files) or name.lower().endswith(_FILE_ENDINGS)):
            fail(
                f"Give only files or only runs: there is no file {name}. A run that is named like a file"
                " goes by its id."
            )
    arguments |= {role: reading.pop(role) for role in _ALSO_ROLES}
    if unused := given(reading | {"predicted": predicted}):
        fail(f"--{min(unused)} says how to read a file, and does not apply to a stored run. Leave it out.")
    yield client, names


def _check_format(table_format: str, query: dict[str, Any], **others: Any) -> None:
    """`others` are the options whose output has no place in the table."""
    for option in filter(others.get, others):
        output = "--format csv" if table_format == "csv" else "A Markdown table"
        fail(f"{output} has no room for --{option}. Give one of them, or use --json.")
    if table_format == "csv" and not query["by"]:
        fail("--format csv prints a row for each slice. Add --by.")


@click.command()
@options_for(parameters.RUNS)
@click.option("--sort", help="A field; a leading - for descending.  [default: newest first]")
@click.option("--limit", type=click.IntRange(0), help="0 for all.  [default: 50, or all as CSV or JSON]")
@click.option("--column", multiple=True, help="Also show this field, such as params.depth.")
@table_options
@with_client
def runs(
    client: Client,
    where: str | None,
    sort: str | None,
    limit: int | None,
    column: tuple[str, ...],
    table_format: str | None,
    as_json: bool,
    **among: Any,
) -> None:
    """List and search a project's runs."""
    if table_format:
        emit_table(
            client, table_format, "/runs", {"where": where, "sort": sort, "limit": limit or None, **among}
        )
        return
    found = Runs(first_rows(lambda most: client.runs(where, sort=sort, limit=most, **among), limit, as_json))
    sort_fields = [each.strip("-+ ") for each in (sort or "").split(",")]
    # The table's first column already shows the name and the version.
    sorted_by = [name for name in sort_fields if name not in ("", "name", "version")]
    emit({"runs": found}, as_json, found.result([*sorted_by, *column]))


@click.command()
@click.argument("run")
@options_for(parameters.METRICS, without=_ALSO_ROLES)
@click.option("--explain", is_flag=True, help="Show the working, step by step.")
@click.option("--worst", type=click.IntRange(1), help="Show this many of the worst rows.")
@_html_option
@file_options
@table_options
@with_client
def show(
    client: Client,
    run: str,
    explain: bool,
    worst: int | None,
    html: str | None,
    table_format: str | None,
    as_json: bool,
    **query: Any,
) -> None:
    """Show the metrics of a run, or of a file with no server."""
    with _subjects(client, [run], query) as (client, subjects):
        if len(subjects) > 1:
            fail("Give one --predicted. To set two columns side by side, use `evalbook compare`.")
        views = [explain, worst, any(query[name] for name in ("by", *_AGGREGATION))]
        if sum(map(bool, views)) > 1:
            fail(
                "--explain, --worst and --by, --average-by or --sum-by are different views. Give one of them."
            )
        among = {name: query.pop(name) for name in ("split", "dataset")}
        found = client.run(subjects[0], revision=query["revision"], **among)
        if table_format:
            _check_format(table_format, query, html=html, explain=explain, worst=worst)
            emit_table(client, table_format, f"/runs/{found.id}/metrics", query)
            return
        result: Result = found
        if explain:
            result = client.explain(found, query["where"], revision=query["revision"])
        elif worst:
            result = client.pairs(
                found, query["where"], sort="-abs_error", limit=worst, revision=query["revision"]
            )
        elif found.status == "finished" and found["n"]:
            result = client.metrics(found, **given(query))
        if html:
            found.served_by(client.transport, client.timeout, **given(query)).save(html)
    if not as_json and result is not found:
        click.echo(printable(found.title() if isinstance(subjects[0], str) else found.name))
    emit(found | result, as_json, result)


@click.command()
@click.argument("a", required=False)
@click.argument("b", required=False)
@options_for(parameters.COMPARE, without=("a", "b", *_ALSO_ROLES))
@click.option("--segments", is_flag=True, help="Also search the features for where B is worse.")
@_html_option
@file_options
@table_options
@with_client
def compare(
    client: Client,
    a: str | None,
    b: str | None,
    segments: bool,
    html: str | None,
    table_format: str | None,
    as_json: bool,
    **query: Any,
) -> None:
    """Is B better than A? Give two runs, two files, or one file with two --predicted."""
    with _subjects(client, [each for each in (a, b) if each is not None], query) as (client, subjects):
        sides = [side for side in "ab" if query[f"{side}_runs"] is None]
        if len(subjects) != len(sides):
            fail(
                "Give two runs, two files, or one file with two --predicted. --a-runs and --b-runs"
                " each replace a run."
            )
        query |= dict(zip(sides, subjects, strict=True))
        if table_format:
            _check_format(table_format, query, html=html, segments=segments)
            among = {name: query[name] for name in ("split", "dataset")}
            ids = {side: client.run(query[side], **among).id for side in sides}
            emit_table(client, table_format, "/compare", query | ids)
            return
        result = client.compare(**given(query))
        if html:
            result.save(html)
        found = _segments(client, query) if segments else Result()
    emit(found | result, as_json, result)
    if found and not as_json:
        click.echo()
        emit(found, as_json)


def _segments(client: Client, query: dict[str, Any]) -> Result:
    """The search goes by each row's loss, so it ignores how the comparison slices and averages."""
    for name in filter(query.get, _AGGREGATION):
        say(f"Segments are searched on the pooled rows, without --{name.replace('_', '-')}.")
    ignored = dict.fromkeys([*_AGGREGATION, *parameters.names(parameters.SLICING)])
    try:
        return client.segments(**given(query | ignored))
    except Refused as refusal:
        if refusal.code != "invalid_metric":
            raise
        say(f"No segments were searched. {refusal.detail}")
        return Result()


@click.command()
@options_for(parameters.LEADERBOARD)
@table_options
@with_client
def leaderboard(client: Client, table_format: str | None, as_json: bool, **query: Any) -> None:
    """Rank each name's latest version, on one board for each test set."""
    if table_format:
        emit_table(client, table_format, "/leaderboard", query)
        return
    result = client.leaderboard(**given(query))
    emit(result, as_json)
    if result.get("overall") and not as_json:
        click.echo()
        emit(Result(overall=result["overall"]), as_json)


@click.command()
@options_for(parameters.SUMMARY)
@table_options
@with_client
def summary(client: Client, table_format: str | None, as_json: bool, **query: Any) -> None:
    """Summarise a metric over seeds or folds."""
    if table_format:
        emit_table(client, table_format, "/summary", query)
    else:
        emit(client.summary(**given(query)), as_json)


COMMANDS = [runs, show, compare, leaderboard, summary]
