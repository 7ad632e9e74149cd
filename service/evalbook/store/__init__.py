"""The database: models, transactions, chunk storage and search as SQL."""
