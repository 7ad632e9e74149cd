"""Finding runs: the index of their values, `where` as SQL, the choice of a plan, and paging."""
