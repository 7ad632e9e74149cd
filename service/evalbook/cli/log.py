"""Commands that send a file, log and actuals, and the options that say how a file is read."""

from typing import IO, Any

import click

from evalbook.cli.common import emit, fail, given, json_option, options, pairs_of, params_of, say, with_client
from evalbook.cli.parameters import options_for
from evalbook.client import Client
from evalbook.client.results import Result, Runs
from evalbook.protocol import limits, parameters

_FILE_PARAMETERS = (
    *parameters.without(parameters.ROLES, "predicted"),
    parameters.REPEATS,
    *parameters.READING,
    *parameters.FILE_READING,
)

file_options = options(
    click.option("--predicted", multiple=True, help="A column of predictions; each makes a run."),
    click.option("--quantile", multiple=True, metavar="LEVEL=COLUMN", help="Such as 0.1=q10."),
    options_for(_FILE_PARAMETERS),
)

BACKTEST_OPTIONS = (
    *("train", "season", "unscaled", "series", "cutoff", "fold", "features"),
    *("level_column", "model_column", "interval_width"),
)

backtest_options = options(
    click.option("--backtest", is_flag=True, help="The file is a cross-validation table; log each model."),
    click.option("--train", type=click.Path(exists=True, dir_okay=False), help="A backtest's series."),
    click.option("--season", type=click.IntRange(1), help="The steps in a season of --train, or 1."),
    click.option("--unscaled", type=click.Choice(["keep", "drop"]), help="For series with a scale of 0."),
    click.option("--series", multiple=True, help="A backtest's columns of series.  [default: unique_id]"),
    click.option("--cutoff", help="A backtest's column of cutoffs; '' for none.  [default: cutoff]"),
    click.option("--fold", help="A backtest's column of folds, in place of cutoffs.  [default: fold]"),
    click.option("--feature", "features", multiple=True, help="A backtest's column that is no model."),
    click.option("--level-column", help="For a backtest with a row for each quantile level."),
    click.option("--model-column", help="For a backtest with a row for each model."),
    click.option("--interval-width", type=float, help="Of lower and upper bounds.  [Prophet: 0.8]"),
)


def take_file_options(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments.pop(name) for name in ("quantile", *parameters.names(_FILE_PARAMETERS))}


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option(
    "--name", help="Default: the file's name. With several --predicted, a prefix for the columns' names."
)
@file_options
@backtest_options
@click.option("--dataset")
@click.option(
    "--actuals", type=click.Choice(["dataset"]), help="The actuals come later, from `evalbook actuals`."
)
@click.option("--split", help="Such as test; '' for none.  [default: what the dataset's name implies]")
@click.option("--step", type=click.IntRange(-(2**63), 2**63 - 1), metavar="INTEGER")
@click.option("--unit", help="The unit of the actuals.")
@click.option("--note")
@click.option("--evaluated-at", help="An ISO 8601 time.  [default: now]")
@click.option(
    "--replace/--no-replace", default=None, help="Replace the same rows of earlier versions, or keep both."
)
@click.option("--tag", multiple=True, metavar="KEY=TEXT")
@click.option("--param", multiple=True, metavar="KEY=VALUE", help="The value is JSON, or else text.")
@json_option
@with_client
def log(
    client: Client,
    file: str,
    name: str | None,
    predicted: tuple[str, ...],
    tag: tuple[str, ...],
    param: tuple[str, ...],
    as_json: bool,
    backtest: bool,
    **labels: Any,
) -> None:
    """Log a file of pairs: CSV, TSV, Parquet, Arrow, JSON Lines or xlsx, gzipped or not."""
    from evalbook.cli import backtests, pair_files

    if file == "-" and not name and len(predicted) < 2 and not backtest:
        fail("Standard input has no name. Give --name.")
    if labels["actuals"] and not labels["dataset"]:
        fail("--actuals dataset needs the --dataset that the actuals will be posted for.")
    reading = take_file_options(labels)
    layout = given({option: labels.pop(option) for option in BACKTEST_OPTIONS})
    params = params_of(param)
    labels = given({**labels, "project": client.project, "tags": pairs_of(tag, "--tag"), "params": params})
    if backtest:
        runs = backtests.log(client, file, predicted, reading, labels | layout | {"name": name})
        emit({"runs": runs}, as_json, runs.result())
        return
    if layout:
        fail("Options such as --train and --season are for a cross-validation table. Add --backtest.")
    # Every column is checked before any is sent, so that a wide file is logged whole or not at all.
    tables = pair_files.read(file, reading | {"actuals": labels.get("actuals")}, predicted)
    runs = Runs()
    for table in tables:
        title = name or pair_files.stem(file)
        if len(tables) > 1:
            title = f"{name}-{table.roles.predicted}" if name else table.roles.predicted
        runs.append(
            pair_files.log_table(client, labels | {"name": title}, table, say if as_json else click.echo)
        )
    if len(runs) > 1:
        emit({"runs": runs}, as_json, runs.result())
        return
    emit(runs[0], as_json)


@click.command()
@click.argument("file", required=False, type=click.File("rb"))
@click.option("--dataset", help="The dataset that the runs were logged on.")
@click.option("--on", multiple=True, help="A column to match on.  [default: the ids and the output]")
@click.option("--split", help="Only the runs on this split; '' for those with none.")
@click.option("--correct", is_flag=True, help="Replace stored actuals that differ.")
@click.option("--dry-run", is_flag=True, help="Only say what the post would do.")
@click.option("--key", help="Makes the command safe to repeat: a post with the same key is stored once.")
@click.option("--list", "listing", is_flag=True, help="List the posts, or those for --dataset, newest first.")
@click.option("--undo", metavar="ID", help="Undo this post, which must be its dataset's latest.")
@click.option("--actual", help="The column of actuals.")
@click.option("--id", multiple=True, help="A column that identifies rows.")
@click.option("--output", help="The column that names a multi-output model's target.")
@options_for([*parameters.READING, *parameters.FILE_READING])
@json_option
@with_client
def actuals(
    client: Client,
    file: IO[bytes] | None,
    dataset: str | None,
    listing: bool,
    undo: str | None,
    key: str | None,
    as_json: bool,
    **query: Any,
) -> None:
    """Post a file of actuals that came after their predictions, or that correct earlier ones."""
    query = given({name: value for name, value in query.items() if value is not False})
    if (file is not None) + listing + (undo is not None) != 1:
        fail("Give one of a FILE to post, --list or --undo ID.")
    if file is None and query:
        fail(f"--{min(query).replace('_', '-')} goes with a FILE to post. Leave it out.")
    if undo is not None:
        client.undo_actuals(undo)
        emit(Result(undone=undo), as_json)
    elif file is None:
        emit(client.posts(dataset), as_json)
    elif not dataset:
        fail("Give the --dataset that the runs were logged on.")
    else:
        # The server reads the file, so the post is stored whole, and evalbook-client can send it.
        data = file.read(limits.BODY_BYTES.most + 1)
        if len(data) > limits.BODY_BYTES.most:
            fail(
                f"A post holds at most {limits.BODY_BYTES.most // limits.MIB} MiB (BODY_BYTES). Keep only the"
                " ids and the actuals, save them as Parquet, or post the file in parts."
            )
        emit(client.post_bodies(dataset, query, "application/octet-stream", [[data]], key), as_json)


COMMANDS = [log, actuals]
