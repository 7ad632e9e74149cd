"""Use cases: each function finds its runs in the store, and gets its answer from the cache or the pairs."""
