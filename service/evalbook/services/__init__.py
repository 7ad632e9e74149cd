"""Use cases. Each takes a Scope, returns plain JSON values, and owns its transactions and caching."""
