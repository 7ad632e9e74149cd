"""Looking after a store: access to it, checks on it, and the demo project."""
