"""evalbook actuals: posts a file of actuals, lists the posts, or undoes the latest."""

from typing import IO, Any

import click

from evalbook.cli.common import emit, fail, given, json_option, with_client
from evalbook.cli.parameters import options_for
from evalbook.client import Client
from evalbook.client.results import Result
from evalbook.protocol import limits, parameters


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


COMMANDS = [actuals]
