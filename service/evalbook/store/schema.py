"""Brings a database to the current schema. Every one that is kept gets there through Alembic."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection, inspect

from evalbook import __version__
from evalbook.errors import Conflict
from evalbook.store import object_store
from evalbook.store.database import Database, logger
from evalbook.store.models import Base
from evalbook.store.sqlite import SQLite

# The newest migration. Knowing it spares every start the import of Alembic.
REVISION = "0006"


def open_database(url: str, *, create: bool = True, to_serve: bool = True) -> Database:
    """Only one that is opened `to_serve` is held to EVALBOOK_CHUNKS, which may be meant for another."""
    database = Database(url, create=create)
    current = revision_of(database)
    with database.opening():
        database.backend.prepare()
        if current != REVISION:
            with database.backend.migration() as connection:
                _upgrade(connection)
        object_store.attach(database)
        if to_serve:
            object_store.apply_settings(database)
    if current not in (None, REVISION):
        logger.warning("The database was migrated from schema %s to %s.", current, REVISION)
    return database


@contextmanager
def opened_to_read(url: str) -> Iterator[Database]:
    """Never migrates the database itself, which may be a backup or be served by an older release."""
    with closing(Database(url)) as database:
        current = revision_of(database)
        if current == REVISION:
            object_store.attach(database)
            yield database
        elif isinstance(database.backend, SQLite):
            with tempfile.TemporaryDirectory(prefix="evalbook-") as folder:
                with database.translating_errors():
                    database.backend.backup(Path(folder, "copy.db"))
                with closing(Database(f"{folder}/copy.db")) as copy:
                    copy.backend.prepare()
                    with copy.backend.migration() as connection:
                        _upgrade(connection)
                    object_store.attach(copy)
                    yield copy
        else:
            raise Conflict(
                "other_schema",
                f"The database has schema {current or 'none'}, and evalbook {__version__} reads {REVISION}."
                " Run `evalbook serve` to migrate it, or use the release that made it.",
            )


def create_temporary(path: Path) -> None:
    """A store that ends with its command is never migrated, so it is made without loading Alembic."""
    with closing(Database(str(path), create=True)) as database:
        database.backend.prepare()
        with database.backend.migration() as connection:
            Base.metadata.create_all(connection, checkfirst=False)
            connection.exec_driver_sql(f"CREATE TABLE alembic_version AS SELECT '{REVISION}' AS version_num")


def revision_of(database: Database) -> str | None:
    with database.opening(), database.backend.connect() as connection:
        return _revision(connection)


def migrations_folder() -> Path:
    package = Path(__file__).parents[1]
    shipped = package / "migrations"
    return shipped if shipped.is_dir() else package.parents[1] / "migrations"


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(migrations_folder()).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if (current := _revision(connection)) and current not in known:
        raise Conflict(
            "newer_schema",
            f"The database has schema {current}, which is newer than evalbook {__version__} knows"
            f" ({REVISION}), or is another program's. Upgrade evalbook. Nothing was changed.",
        )
    command.upgrade(config, "head")
