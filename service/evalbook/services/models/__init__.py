"""A model as one table: the rows of all its runs, each with its latest prediction."""
