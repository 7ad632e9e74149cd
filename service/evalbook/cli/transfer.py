"""Commands that move runs: export, import and sync."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from evalbook.cli import common
from evalbook.cli.common import emit, json_option, say, with_client
from evalbook.client import Client, spool
from evalbook.client.results import Result
from evalbook.client.spool import Courier
from evalbook.client.transport import Transport


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@json_option
@with_client
def export(client: Client, folder: Path, as_json: bool) -> None:
    """Write a whole project to a folder as Parquet. Again, it fetches only what is new."""
    from evalbook.cli import export_folder

    emit(Result(export_folder.write(client, folder)), as_json)


@click.command("import")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@json_option
@with_client
def import_(client: Client, folder: Path, as_json: bool) -> None:
    """Log an exported project, under its own name or --project. Again, it adds only what is new."""
    from evalbook.cli import export_folder

    emit(Result(export_folder.read(client, folder)), as_json)


@click.command()
@click.option("--retry-refused", is_flag=True, help="Also try the runs that were set aside.")
@json_option
@with_client
def sync(client: Client, retry_refused: bool, as_json: bool) -> None:
    """Deliver spooled runs, each to the server it was meant for. Only --url gets the token."""
    reports = []
    for url in spool.servers(client.spool):
        courier = Courier(
            client.transport if url == client.transport.url else Transport(url, None), client.spool
        )
        if retry_refused:
            courier.bring_back()
        elif earlier := courier.aside():
            say(f"Refused runs and their reasons are in {earlier[0].parent}. --retry-refused tries again.")
        with common.progress(url, len(courier.waiting())) as advance:
            report = courier.deliver(client.timeout, each_done=advance)
        for message in filter(None, [*report.refused, report.trouble]):
            say(message)
        reports.append({"url": url, **asdict(report)})
    counts = [
        {**report, "refused": len(report["refused"]), "trouble": bool(report["trouble"])}
        for report in reports
    ]
    emit({"servers": reports}, as_json, Result(servers=counts))
    if any(report["waiting"] for report in reports):
        sys.exit(common.UNREACHABLE)
    sys.exit(common.FAILED if any(report["refused"] for report in reports) else 0)


COMMANDS = [export, import_, sync]
