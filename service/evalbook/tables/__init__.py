"""Cells to checked pairs: which column plays which role, and what identifies a row."""
