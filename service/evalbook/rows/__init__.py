"""Columns of any length in bounded memory: reading them in stretches, keeping them and reordering them."""
