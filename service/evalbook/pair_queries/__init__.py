"""Queries on the pairs of stored runs: filtering, slicing, sorting, and pairing the rows of two runs."""
