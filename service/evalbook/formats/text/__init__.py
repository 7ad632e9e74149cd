"""Cells that arrive as text: the header among them, and the numbers and dates they spell."""
