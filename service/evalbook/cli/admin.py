"""Commands that work on the database itself: serve, token, backup, check and copy."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalbook import settings, times
from evalbook.cli import common
from evalbook.cli.common import Command, emit, fail, json_option, say
from evalbook.client.results import Result
from evalbook.protocol import limits
from evalbook.wording import printable

if TYPE_CHECKING:
    from evalbook.domain.access import Token
    from evalbook.services.caller import Caller

_database_option = click.option(
    "--database",
    envvar="EVALBOOK_DATABASE_URL",
    show_envvar=True,
    default=settings.database_url,
    help="A SQLite file, or postgresql://…  [default: a file in your data folder]",
)


class _Setting(click.Option):
    """An option that ignores EVALBOOK_PORT=tcp://…, which Kubernetes sets for a service named evalbook."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        value = super().resolve_envvar_value(ctx)
        return None if self.name == "port" and value and value.startswith("tcp://") else value


def _setting(name: str, **options: Any) -> Callable[[Command], Command]:
    return click.option(
        f"--{name}", cls=_Setting, envvar=_variable(name), show_envvar=True, show_default=True, **options
    )


def _variable(name: str) -> str:
    return f"EVALBOOK_{name.upper().replace('-', '_')}"


def _for_the_workers(_context: click.Context, option: click.Parameter, value: object) -> None:
    if value is not None:
        os.environ[_variable(option.name or "")] = str(value)


def _workers_setting(name: str, **options: Any) -> Callable[[Command], Command]:
    """An option that is passed on in the environment, where workers read it under any WSGI server."""
    return _setting(name, expose_value=False, callback=_for_the_workers, **options)


@contextmanager
def _opened(url: str, *, create: bool = False, to_read: bool = False) -> Iterator["Caller"]:
    from evalbook.services.caller import Caller
    from evalbook.store.schema import open_database, opened_to_read

    opened = opened_to_read(url) if to_read else closing(open_database(url, create=create, to_serve=False))
    with opened as database:
        yield Caller(database)


@click.command()
@_setting("host", default="127.0.0.1", help="Any other than loopback needs a token to exist.")
@_setting("port", type=click.IntRange(0, 65535), default=settings.PORT)
@_database_option
@_setting("workers", type=click.IntRange(1), help="Default: one a core, up to 8.")
@_setting("demo", is_flag=True, help="Add the demo project.")
@_setting("prefix", default="", help="The path that a proxy serves evalbook under.")
@_workers_setting("chunks", metavar="s3://BUCKET/PREFIX", help="Keep pairs there, and not in the database.")
@_workers_setting(
    "chunks-grace",
    metavar="SPAN",
    help=f"How long unused pairs stay there, for backups. At first it is {settings.GRACE_DAYS}d.",
)
@_workers_setting("chunks-cache", metavar="FOLDER", help="Default: one in your cache folder.")
@_workers_setting("chunks-cache-mib", type=click.IntRange(0), help=f"Default: {settings.CACHE_MIB}.")
@click.option(
    "--webhook-host",
    "webhook_hosts",
    multiple=True,
    envvar="EVALBOOK_WEBHOOK_HOSTS",
    show_envvar=True,
    metavar="HOST[:PORT]",
    help="A host that watches may post alerts to. Repeat it for several.  [default: none]",
)
def serve(
    host: str,
    port: int,
    database: str,
    workers: int | None,
    demo: bool,
    prefix: str,
    webhook_hosts: tuple[str, ...],
) -> None:
    """Run the server. It creates or migrates the database first."""
    from evalbook.server import serve

    serve.serve(host, port, database, workers or serve.default_workers(), demo, prefix, webhook_hosts)


@click.group()
def token() -> None:
    """Create, list, expire and revoke access tokens."""


def _when(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    try:
        if text and (seconds := settings.span_seconds(text)) is not None:
            return datetime.now(UTC) + timedelta(seconds=seconds)
        return times.in_utc(text) if text else None
    except (ValueError, OverflowError):
        raise click.BadParameter("give a span such as 90d or 12h, or an ISO 8601 time.") from None


def _token_row(token: "Token") -> Result:
    from evalbook.api.schemas.replies import schema_of
    from evalbook.domain.access import Token

    return Result(schema_of(Token)().dump(token))


def _name(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not (
        text.strip() and text.isprintable() and len(text) <= limits.PROJECT_CHARS.most
    ):
        raise click.BadParameter(f"give printable text of at most {limits.PROJECT_CHARS.most} characters.")
    return text


@token.command()
@click.argument("name", callback=_name)
@click.option("--role", type=click.Choice(["read", "write", "admin"]), required=True)
@click.option("--project", callback=_name, help="Confine the token to this project.")
@click.option("--expires", callback=_when, help="A span such as 90d, or a time.  [default: never]")
@_database_option
def create(name: str, role: str, project: str | None, expires: datetime | None, database: str) -> None:
    """Print a new token. From the first one on, every caller needs a token."""
    from evalbook.services.admin import access

    with _opened(database, create=True) as caller:
        click.echo(access.create_token(caller, name, role, project, expires).secret)


@token.command("list")
@_database_option
@json_option
def list_(database: str, as_json: bool) -> None:
    """List tokens, without their secrets."""
    from evalbook.services.admin import access

    with _opened(database, to_read=True) as caller:
        emit(Result(tokens=[*map(_token_row, access.list_tokens(caller))]), as_json)


@token.command()
@click.argument("name")
@click.argument("when", default="0s", callback=_when)
@_database_option
def expire(name: str, when: datetime, database: str) -> None:
    """Set when a token expires: in a span such as 7d, at a time, or by default now."""
    from evalbook.services.admin import access

    with _opened(database) as caller:
        emit(_token_row(access.expire_token(caller, name, when)), False)


@token.command()
@click.argument("name")
@_database_option
def revoke(name: str, database: str) -> None:
    """Revoke a token for good, by its name or id."""
    from evalbook.services.admin import access

    with _opened(database) as caller:
        emit(_token_row(access.revoke_token(caller, name)), False)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_database_option
def backup(file: Path, database: str) -> None:
    """Take a consistent copy of a SQLite store, even while it is being served."""
    from evalbook.store import object_store
    from evalbook.store.database import Database
    from evalbook.store.sqlite import SQLite

    # Not through open_database: a backup is what one takes before a migration.
    with closing(Database(database)) as store, store.translating_errors():
        if not isinstance(store.backend, SQLite):
            fail("This is for SQLite. Back up PostgreSQL with `pg_dump --format=custom`.")
        store.backend.backup(file)
        place = object_store.of_any_schema(store)
    say(f"Wrote {file} ({file.stat().st_size:,} bytes).")
    if place:
        days = place.grace_seconds / settings.SECONDS["d"]
        say(f"Its pairs are in {place.url}, which keeps those of deleted runs for {days:.3g} days.")


@click.command()
@click.option("--repair", is_flag=True, help="Compute wrong metrics again, and empty the cache.")
@click.option(
    "--take-over",
    is_flag=True,
    help="After a restore, let the object store delete what only other copies of this database have.",
)
@_database_option
@json_option
def check(repair: bool, take_over: bool, database: str, as_json: bool) -> None:
    """Verify every chunk and cached metric. Exits 1 if anything is wrong."""
    from evalbook.services.admin import checkup
    from evalbook.store import object_store

    with _opened(database, to_read=not (repair or take_over)) as caller:
        report = checkup.check(caller.database, repair=repair)
        if take_over:
            object_store.take_over(caller.database)
    if as_json:
        emit(report, True)
    else:
        for line in (*(f"Repaired: {each}" for each in report.repaired), *report.problems):
            click.echo(printable(line))
        checked = f"{report.runs:,} runs, {report.chunks:,} chunks and {report.results:,} cached results"
        click.echo(f"Checked {checked}: {len(report.problems) or 'no'} problems.")
    sys.exit(common.FAILED if report.problems else 0)


@click.command()
@click.argument("target")
@_database_option
@click.option(
    "--chunks",
    metavar="s3://BUCKET/PREFIX",
    help="An unused prefix for the copy's pairs.  [default: they go into the target database]",
)
def copy(target: str, database: str, chunks: str | None) -> None:
    """Copy the whole store, tokens too, into an empty database, such as from SQLite to PostgreSQL."""
    from evalbook.store import copying

    with _opened(database, to_read=True) as source, _opened(target, create=True) as empty:
        copying.copy(source.database, empty.database, chunks)
    say("Copied. Run `evalbook check` on the target, then serve it.")


COMMANDS = [serve, token, backup, check, copy]
