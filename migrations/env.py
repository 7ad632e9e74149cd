"""Runs migrations on the connection that evalbook hands over, inside its lock and transaction."""

from alembic import context

from evalbook.store.models import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
)
context.run_migrations()
