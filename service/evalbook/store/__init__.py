"""The database: models, connections, and the statements on runs, chunks, cached results and jobs."""
