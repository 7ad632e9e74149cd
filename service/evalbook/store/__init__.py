"""The database: models, connections, and the statements on runs, chunks, cached results and jobs."""

# Copying, locking and migrating go by Base.metadata, which knows a table only once it is imported.
from evalbook.store import watch_models as watch_models
