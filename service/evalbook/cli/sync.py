"""evalbook sync: delivers, lists or discards what is in the spool."""

import sys
from dataclasses import asdict
from typing import Any

import click

from evalbook.cli import common
from evalbook.cli.common import emit, fail, json_option, say, with_client
from evalbook.client import Client
from evalbook.client.results import Result
from evalbook.client.retries import WaitAndRetry
from evalbook.client.spool import files
from evalbook.client.spool.backlog import Backlog, SpooledRun
from evalbook.client.spool.delivery import Deliverer
from evalbook.client.spool.files import Spool
from evalbook.client.transport import Transport

_LISTING_SECONDS = 3  # A listing is of use without the server, which only tells held runs from waiting ones.
_NOTHING = "Nothing waits in the spool."


@click.command()
@click.option("--list", "listing", is_flag=True, help="Only show what is in the spool.")
@click.option("--name", help="Only the runs of this name, or with actuals:DATASET that dataset's posts.")
@click.option("--retry-refused", is_flag=True, help="Also try the runs that were set aside.")
@click.option("--moved-from", metavar="URL", help="Send the runs that wait for this old address to --url.")
@click.option("--adopt", is_flag=True, help="Make runs whose project cannot be told the latest in --project.")
@click.option("--discard", is_flag=True, help="Delete the runs of --name, except those of other projects.")
@click.option("--yes", is_flag=True, help="Do not ask before discarding.")
@json_option
@with_client
def sync(
    client: Client,
    listing: bool,
    name: str | None,
    moved_from: str | None,
    discard: bool,
    yes: bool,
    as_json: bool,
    **how: bool,
) -> None:
    """Deliver spooled runs and actuals, each to its own server and project. Only --url gets the token."""
    if listing + discard + any(how.values()) > 1:
        fail("--list and --discard deliver nothing. Give each without the other, --adopt or --retry-refused.")
    if name == "" or (discard and not name):
        fail("Give --name the name of a run. `evalbook sync --list` shows the names.")
    routes = _routes(client, moved_from)
    if not (listing or discard):
        _deliver(client, routes, name, as_json, **how)
        return
    backlogs = {
        url: Backlog(Spool(client.spool, url), WaitAndRetry(transport, _LISTING_SECONDS))
        for url, transport in routes.items()
        if listing or transport is client.transport
    }
    if name and discard:
        _discard({each: each.own_runs(name, client.project) for each in backlogs.values()}, yes, as_json)
    else:
        _show([run for each in backlogs.values() for run in each.runs(name)], as_json)


def _routes(client: Client, moved_from: str | None) -> dict[str, Transport]:
    """For each address in the spool, where its runs go."""
    urls, ours = files.servers(client.spool), [client.transport.url]
    if moved_from:
        old = (moved_from if "://" in moved_from else f"http://{moved_from}").rstrip("/")
        if not any(files.same_server(url, old) for url in urls):
            fail(f"Nothing waits for {old}. The spool has runs for {', '.join(urls) or 'no server'}.")
        ours.append(old)
        urls.sort(key=lambda url: not files.same_server(url, old))  # Its runs were logged first.
    return {
        url: client.transport if any(files.same_server(url, each) for each in ours) else Transport(url, None)
        for url in urls
    }


def _table(runs: list[SpooledRun]) -> Result:
    return Result(runs=[{key: value for key, value in run.row.items() if key != "reason"} for run in runs])


def _show(runs: list[SpooledRun], as_json: bool) -> None:
    if runs or as_json:
        emit({"runs": [run.row for run in runs]}, as_json, _table(runs))
    else:
        click.echo(_NOTHING)


def _discard(found: dict[Backlog, list[SpooledRun]], yes: bool, as_json: bool) -> None:
    runs = [run for each in found.values() for run in each]
    if not runs:
        fail("The spool has no run of that name for this server and project. See `evalbook sync --list`.")
    _show(runs, as_json)
    if yes or click.confirm("Delete these runs for good?", abort=True, err=True):
        for backlog, each in found.items():
            backlog.discard(each)


def _deliver(
    client: Client,
    routes: dict[str, Transport],
    name: str | None,
    as_json: bool,
    retry_refused: bool,
    adopt: bool,
) -> None:
    reports: list[dict[str, Any]] = []
    for url, transport in routes.items():
        waiting, is_ours = Spool(client.spool, url), transport is client.transport
        if not retry_refused and (earlier := waiting.refused()):
            say(
                f"Refused runs and their reasons are in {earlier[0].parent}. --list shows them,"
                " --retry-refused tries again, and --name NAME --discard deletes them."
            )
        report = Deliverer(waiting, WaitAndRetry(transport, client.timeout)).deliver_all(
            retry_refused=retry_refused, adopt=adopt and is_ours, project=client.project, name=name
        )
        for message in filter(None, [*report.refused, *report.held, report.trouble]):
            say(message)
        if report.trouble and not is_ours:
            say(f"If that server is now at {client.transport.url}, add `--moved-from {url}`.")
        reports.append({"url": url, **asdict(report)})
    if reports or as_json:
        emit({"servers": reports}, as_json, Result(servers=[_counts(report) for report in reports]))
    else:
        click.echo(_NOTHING)
    if any(report["waiting"] for report in reports):
        sys.exit(common.UNREACHABLE)
    sys.exit(common.FAILED if any(report["refused"] for report in reports) else 0)


def _counts(report: dict[str, Any]) -> dict[str, Any]:
    """Each run is counted in one column."""
    held = 0 if report["trouble"] else report["waiting"]
    return {
        "url": report["url"],
        "delivered": report["delivered"],
        "refused": len(report["refused"]),
        "held": held,
        "waiting": report["waiting"] - held,
    }


COMMANDS = [sync]
