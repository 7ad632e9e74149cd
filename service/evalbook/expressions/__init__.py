"""The `where` language: its grammar, and the tree that runs as SQL on runs and in Polars on pairs."""
