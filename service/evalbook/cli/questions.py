"""Commands that ask about stored runs, and those that pin or delete one."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click
import orjson

from evalbook.cli import common
from evalbook.cli.common import (
    average_option,
    emit,
    fail,
    given,
    json_option,
    metric_option,
    pairs_of,
    where_option,
    with_client,
)
from evalbook.cli.log import file_options, take_file_options
from evalbook.client import Client
from evalbook.client.results import Result, Run, printable
from evalbook.loading import uncollected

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

_by_option = click.option("--by", multiple=True, help="Slice by this column.")
_confidence_option = click.option("--confidence", type=float, help="[default: 0.95]")
_rows_option = click.option(
    "--rows", type=click.Choice(["all", "shared"]), help="shared: only the ids that both have."
)


@contextmanager
def _subjects(
    client: Client, names: Sequence[str], arguments: dict[str, Any]
) -> Iterator[tuple[Client, Sequence[str | Run]]]:
    """The runs that a command is about: on the server, or read from files."""
    reading, predicted = take_file_options(arguments), arguments.pop("predicted")
    are_files = [name == "-" or Path(name).is_file() for name in names]
    if all(are_files):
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
    arguments |= {role: reading.pop(role) for role in ("group", "time")}
    if unused := given(reading | {"predicted": predicted}):
        fail(f"--{min(unused)} says how to read a file, and does not apply to a stored run. Leave it out.")
    yield client, names


@click.command()
@where_option
@click.option("--sort", help="A field; a leading - for descending.  [default: newest first]")
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="0 for all.")
@click.option("--column", multiple=True, help="Also show this field, such as params.depth.")
@json_option
@with_client
def runs(
    client: Client, where: str | None, sort: str | None, limit: int, column: tuple[str, ...], as_json: bool
) -> None:
    """List and search a project's runs."""
    found = client.runs(where, sort=sort, limit=limit or None)
    sort_fields = [each.strip("-+ ") for each in (sort or "").split(",")]
    # The table's first column already shows the name and the version.
    sorted_by = [name for name in sort_fields if name not in ("", "name", "version")]
    emit({"runs": found}, as_json, found.result([*sorted_by, *column]))


@click.command()
@click.argument("run")
@_by_option
@where_option
@average_option
@click.option("--explain", is_flag=True, help="Show the working, step by step.")
@click.option("--worst", type=click.IntRange(1), help="Show this many of the worst rows.")
@file_options
@json_option
@with_client
def show(client: Client, run: str, explain: bool, worst: int | None, as_json: bool, **query: Any) -> None:
    """Show the metrics of a run, or of a file with no server."""
    with _subjects(client, [run], query) as (client, subjects):
        if len(subjects) > 1:
            fail("Give one --predicted. To set two columns side by side, use `evalbook compare`.")
        views = [explain, worst, query["by"] or query["average_by"]]
        if sum(map(bool, views)) > 1:
            fail("--explain, --worst and --by or --average-by are different views. Give one of them.")
        found = client.run(subjects[0])
        result: Result = found
        if explain:
            result = client.explain(found, query["where"])
        elif worst:
            result = client.pairs(found, query["where"], sort="-abs_error", limit=worst)
        elif found.status == "finished":
            result = client.metrics(found, **given(query))
    if not as_json and result is not found:
        click.echo(printable(found.title() if isinstance(subjects[0], str) else found.name))
    emit(found | result, as_json, result)


@click.command()
@click.argument("a")
@click.argument("b", required=False)
@metric_option
@_by_option
@where_option
@average_option
@_rows_option
@_confidence_option
@click.option("--horizon", type=int, help="Use the Diebold-Mariano test at this horizon.")
@click.option("--variance", type=click.Choice(["acf", "bartlett"]))
@click.option("--segments", is_flag=True, help="Also search the features for where B is worse.")
@file_options
@json_option
@with_client
def compare(client: Client, a: str, b: str | None, segments: bool, as_json: bool, **query: Any) -> None:
    """Is B better than A? Give two runs, two files, or one file with two --predicted."""
    with _subjects(client, [a] if b is None else [a, b], query) as (client, subjects):
        if len(subjects) != 2:
            fail("Give two runs, two files, or one file with two --predicted.")
        result = client.compare(subjects[0], subjects[1], **given(query))
        found = (
            client.segments(subjects[0], subjects[1], **given(query | {"by": ()})) if segments else Result()
        )
    emit(found | result, as_json, result)
    if found and not as_json:
        click.echo()
        emit(found, as_json)


@click.command()
@metric_option
@where_option
@average_option
@_confidence_option
@json_option
@with_client
def leaderboard(client: Client, as_json: bool, **query: Any) -> None:
    """Rank each name's latest version, on one board for each test set."""
    result = client.leaderboard(**given(query))
    emit(result, as_json)
    if result.get("overall") and not as_json:
        click.echo()
        emit(Result(overall=result["overall"]), as_json)


@click.command()
@click.argument("name", required=False)
@click.option("--name", "named", hidden=True)
@metric_option
@where_option
@average_option
@click.option("--limit", type=int, help="The newest this many.  [default: 1000]")
@json_option
@with_client
def history(client: Client, name: str | None, named: str | None, as_json: bool, **query: Any) -> None:
    """Show a metric over time, with regressions marked."""
    emit(client.history(name or named, **given(query)), as_json)


@click.command()
@click.option("--group-by", multiple=True, help="Such as params.depth.  [default: name]")
@metric_option
@where_option
@average_option
@json_option
@with_client
def summary(client: Client, as_json: bool, **query: Any) -> None:
    """Summarise a metric over seeds or folds."""
    emit(client.summary(**given(query)), as_json)


@click.command()
@click.argument("candidate")
@click.option("--baseline", help="The run that it may not fall behind, such as @champion.")
@click.option("--max-worsening", multiple=True, metavar="METRIC=FRACTION", help="Such as rmse=0.02.")
@click.option("--max", multiple=True, metavar="METRIC=VALUE")
@click.option("--min", multiple=True, metavar="METRIC=VALUE")
@click.option("--by", multiple=True, help="Hold each slice of this column to those rules.")
@click.option("--rules", type=click.File("rb"), help="A JSON file with a list of further rules.")
@_rows_option
@_confidence_option
@click.option("--allow-inconclusive", is_flag=True, help="Exit 0 unless a rule fails.")
@click.option("--markdown", is_flag=True, help="Print the report for a pull request.")
@json_option
@with_client
def gate(
    client: Client,
    candidate: str,
    by: tuple[str, ...],
    rules: IO[bytes] | None,
    allow_inconclusive: bool,
    markdown: bool,
    as_json: bool,
    **query: Any,
) -> None:
    """Judge a run by rules. Exits 0 on a pass, 1 on a fail and 3 if inconclusive."""
    try:
        listed = [
            {"metric": metric, kind: float(limit), **({"by": by} if by else {})}
            for kind in ("max_worsening", "max", "min")
            for metric, limit in pairs_of(query.pop(kind), f"--{kind.replace('_', '-')}").items()
        ]
        listed += [dict(rule) for rule in orjson.loads(rules.read())] if rules else []
    except (ValueError, TypeError) as error:
        fail(
            f"The rules cannot be read ({error}). Give numbers, as in --max mae=15, and a JSON list in"
            " --rules."
        )
    if not listed:
        fail("The gate has no rules. Give one, such as --max-worsening rmse=0.02.")
    result = client.gate(candidate, rules=listed, **given(query))
    if markdown:
        click.echo(result.markdown, nl=False)
    else:
        emit(result, as_json)
    if result.outcome == "fail":
        sys.exit(common.FAILED)
    if result.outcome == "inconclusive" and not allow_inconclusive:
        sys.exit(common.INCONCLUSIVE)


@click.command()
@click.argument("name", required=False)
@click.argument("run", required=False)
@click.option("--delete", is_flag=True, help="Delete the alias.")
@json_option
@with_client
def alias(client: Client, name: str | None, run: str | None, delete: bool, as_json: bool) -> None:
    """Pin @NAME to a run. With no arguments, list the aliases."""
    if name and delete:
        client.delete_alias(name)
    elif name and run:
        client.set_alias(name, run)
    elif name or delete:
        fail("Give NAME and RUN to pin an alias, or NAME and --delete to delete it.")
    pinned = [
        {"alias": f"@{each}", "run": f"{run.name}@{run.version}", "id": run.id}
        for each, run in client.aliases().items()
    ]
    emit(Result(aliases=pinned), as_json)


@click.command()
@click.argument("run")
@click.option("--yes", is_flag=True, help="Do not ask.")
@with_client
def delete(client: Client, run: str, yes: bool) -> None:
    """Delete a run for good."""
    found = client.run(run)
    if yes or click.confirm(printable(f"Delete {found.title()}?"), abort=True, err=True):
        client.delete(found)


COMMANDS = [runs, show, compare, leaderboard, history, summary, gate, alias, delete]
