"""Commands that move runs: export, import and sync."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from evalbook.cli import common
from evalbook.cli.common import emit, json_option, say, with_client
from evalbook.client import Client, addresses, spool
from evalbook.client.delivery import Courier
from evalbook.client.results import Result
from evalbook.client.spool import Spool
from evalbook.client.transport import Transport
from evalbook.client.waiting import Patient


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
@click.option("--moved-from", metavar="URL", help="Send the runs that wait for this old address to --url.")
@click.option("--adopt", is_flag=True, help="Send runs whose project cannot be told to --project.")
@json_option
@with_client
def sync(client: Client, retry_refused: bool, moved_from: str | None, adopt: bool, as_json: bool) -> None:
    """Deliver spooled runs, each to the server and project it was meant for. Only --url gets the token."""
    ours = [client.transport.url]
    urls = [ours[0] if addresses.same(url, ours[0]) else url for url in spool.servers(client.spool)]
    if moved_from:
        old = (moved_from if "://" in moved_from else f"http://{moved_from}").rstrip("/")
        old = next((url for url in urls if addresses.same(url, old)), old)
        if old not in urls:
            common.fail(f"Nothing waits for {old}. The spool has runs for {', '.join(urls) or 'no server'}.")
        ours.append(old)
        urls.sort(key=lambda url: url != old)  # Its runs were logged before those for the new address.
    reports = []
    for url in urls:
        waiting = Spool(client.spool, url)
        line = Patient(client.transport if url in ours else Transport(url, None), client.timeout)
        if not retry_refused and (earlier := waiting.aside()):
            say(f"Refused runs and their reasons are in {earlier[0].parent}. --retry-refused tries again.")
        with common.progress(url, len(waiting.waiting())) as advance:
            report = Courier(waiting, line, advance).deliver_all(
                retry_refused=retry_refused, adopt=adopt and url in ours, project=client.project
            )
        for message in filter(None, [*report.refused, *report.held, report.trouble]):
            say(message)
        if report.trouble and url not in ours:
            say(f"If that server is now at {ours[0]}, add `--moved-from {url}`.")
        reports.append({"url": url, **asdict(report)})
    counts = [
        {
            **report,
            "refused": len(report["refused"]),
            "held": len(report["held"]),
            "trouble": bool(report["trouble"]),
        }
        for report in reports
    ]
    emit({"servers": reports}, as_json, Result(servers=counts))
    if any(report["waiting"] for report in reports):
        sys.exit(common.UNREACHABLE)
    sys.exit(common.FAILED if any(report["refused"] for report in reports) else 0)


COMMANDS = [export, import_, sync]
