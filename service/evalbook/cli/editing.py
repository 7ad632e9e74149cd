"""Commands that change what a project stores: edit, delete and metric."""

from typing import Any

import click

from evalbook.cli.common import (
    emit,
    fail,
    given,
    json_option,
    pairs_of,
    params_of,
    say,
    with_client,
)
from evalbook.cli.parameters import options_for
from evalbook.client import Client
from evalbook.protocol import parameters
from evalbook.wording import counted, printable


@click.command()
@click.argument("run")
@click.option("--name", help="The run becomes the next version of this name.")
@click.option("--set-dataset", help="'' removes it.")
@click.option("--set-split", help="'' for none.")
@click.option("--step", type=int)
@click.option("--unit", help="'' removes it.")
@click.option("--note", help="'' removes it.")
@click.option("--evaluated-at", help="An ISO 8601 time.")
@click.option(
    "--replace/--no-replace", default=None, help="Replace the same rows of earlier versions, or keep both."
)
@click.option("--tag", multiple=True, metavar="KEY=TEXT")
@click.option("--param", multiple=True, metavar="KEY=VALUE", help="The value is JSON, or else text.")
@click.option("--remove-tag", multiple=True, metavar="KEY")
@click.option("--remove-param", multiple=True, metavar="KEY")
@options_for(parameters.AMONG)
@json_option
@with_client
def edit(client: Client, run: str, as_json: bool, **options: Any) -> None:
    """Change a run's labels. Those that are not named stay."""
    among = {name: options.pop(name) for name in ("split", "dataset")}
    tags = dict.fromkeys(options.pop("remove_tag")) | pairs_of(options.pop("tag"), "--tag")
    params = dict.fromkeys(options.pop("remove_param")) | params_of(options.pop("param"))
    options |= {"tags": tags or None, "params": params or None}
    labels = {name.removeprefix("set_"): value for name, value in given(options).items()}
    if not labels:
        fail(
            "Give a label to change, such as --note or --tag. --dataset and --split only find the run:"
            " --set-dataset and --set-split change them."
        )
    labels |= {name: None for name in ("dataset", "unit", "note") if labels.get(name) == ""}
    emit(client.edit(client.run(run, **among), **labels), as_json)


@click.command()
@click.argument("run", required=False)
@options_for([parameters.WHERE])
@click.option("--yes", is_flag=True, help="Do not ask.")
@options_for(parameters.AMONG)
@with_client
def delete(client: Client, run: str | None, where: str | None, yes: bool, **among: Any) -> None:
    """Delete a run for good, or all that match --where, which are listed first."""
    if run and where is None:
        found = client.run(run, **among)
        if yes or click.confirm(printable(f"Delete {found.title()}?"), abort=True, err=True):
            client.delete(found)
    elif where and where.strip() and not run:
        _delete_matching(client, where, yes, among)
    else:
        fail("Give either a run or a filter, such as --where \"name = 'trial'\".")


def _delete_matching(client: Client, where: str, yes: bool, among: dict[str, Any]) -> None:
    """Lists the runs that match, asks, and deletes those: not any that have come to match since."""
    runs = client.runs(where, **among)
    if not runs:
        say("No run matches, so nothing was deleted.")
        return
    emit(runs.result(), as_json=False)
    ids = {run.id for run in runs}
    if pins := [f"@{alias}" for alias, run in client.aliases().items() if run.id in ids]:
        fail(
            f"Nothing was deleted, because a listed run is pinned by {', '.join(pins)}. Narrow the filter,"
            " pin another run, or delete the alias."
        )
    if not yes:
        click.confirm(f"Delete {counted(len(runs), 'run')} for good?", abort=True, err=True)
    for run in runs:
        client.delete(run)
    say(f"Deleted {counted(len(runs), 'run')}.")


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


@metric.command("delete")
@click.argument("name")
@json_option
@with_client
def delete_metric(client: Client, name: str, as_json: bool) -> None:
    """Delete the metric NAME, and list those that remain."""
    client.delete_metric(name)
    emit(client.own_metrics(), as_json)


COMMANDS = [edit, delete, metric]
