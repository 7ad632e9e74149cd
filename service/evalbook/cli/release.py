"""Commands that decide what is released: gate and alias."""

import sys
from typing import IO, Any

import click
import orjson

from evalbook.cli import common
from evalbook.cli.common import (
    emit,
    fail,
    given,
    json_option,
    pairs_of,
    with_client,
)
from evalbook.cli.parameters import options_for
from evalbook.client import Client
from evalbook.client.results import Result
from evalbook.protocol import parameters

_LIMITS = ("max_worsening", "max", "min")


@click.command()
@click.argument("candidate", required=False)
@options_for(parameters.GATE, without=("candidate",))
@click.option(
    "--max-worsening", multiple=True, metavar="METRIC=FRACTION", help="Such as rmse=0.02, or rmse=2%."
)
@click.option("--max", multiple=True, metavar="METRIC=VALUE")
@click.option("--min", multiple=True, metavar="METRIC=VALUE")
@click.option(
    "--veto-by", multiple=True, help="Also fail if a slice of this column is shown to break a rule."
)
@click.option("--by", multiple=True, help="Hold each slice of this column to those rules.")
@click.option("--rules", type=click.File("rb"), help="A JSON file with a list of further rules.")
@options_for([parameters.ZONE])
@click.option("--allow-inconclusive", is_flag=True, help="Exit 0 unless a rule fails.")
@click.option("--markdown", is_flag=True, help="Print the report for a pull request.")
@json_option
@with_client
def gate(
    client: Client,
    candidate: str | None,
    veto_by: tuple[str, ...],
    by: tuple[str, ...],
    rules: IO[bytes] | None,
    allow_inconclusive: bool,
    markdown: bool,
    as_json: bool,
    **query: Any,
) -> None:
    """Judge a run by rules. Exits 0 on a pass, 1 on a fail and 3 if inconclusive."""
    if (candidate is None) == (query["candidate_runs"] is None):
        fail("Give either a run to judge or --candidate-runs.")
    if query["baseline"] is not None and query["baseline_runs"] is not None:
        fail("Give either --baseline or --baseline-runs.")
    slicing = given({"by": by, "veto_by": veto_by, "zone": query.pop("zone")})
    if slicing and not any(query[kind] for kind in _LIMITS):
        fail(
            "--by, --veto-by and --zone go with --max-worsening, --max or --min. In --rules,"
            " each rule has its own."
        )
    try:
        listed = [
            {"metric": metric, kind: _number(limit, kind), **slicing}
            for kind in _LIMITS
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


def _number(text: str, kind: str) -> float:
    if text.endswith("%"):
        return float(text.removesuffix("%")) / 100
    if kind == "max_worsening" and float(text) >= 1:  # Meant as a percentage, it would pass nearly any model.
        fail(f"--max-worsening takes a fraction. Write {text}%, or {100 * float(text):g}% if you mean that.")
    return float(text)


@click.command()
@click.argument("name", required=False)
@click.argument("run", required=False)
@click.option("--delete", is_flag=True, help="Delete the alias.")
@click.option("--moves", is_flag=True, help="Show who pinned it to which run, and when.")
@options_for(parameters.AMONG)
@json_option
@with_client
def alias(
    client: Client, name: str | None, run: str | None, delete: bool, moves: bool, as_json: bool, **among: Any
) -> None:
    """Pin @NAME to a run. With no arguments, list the aliases."""
    if delete and run:
        fail("Give --delete with only the alias's NAME.")
    if moves:
        if not name or run or delete:
            fail("Give --moves with only the alias's NAME.")
        emit(client.alias_moves(name), as_json)
        return
    if name and delete:
        client.delete_alias(name)
    elif name and run:
        client.set_alias(name, run, **among)
    elif name or delete:
        fail("Give NAME and RUN to pin an alias, or NAME and --delete to delete it.")
    pinned = [
        {"alias": f"@{each}", "run": f"{run.name}@{run.version}", "id": run.id}
        for each, run in client.aliases().items()
    ]
    emit(Result(aliases=pinned), as_json)


COMMANDS = [gate, alias]
