"""Turns what a job passes (arrays, data frames, params) into checked columns and JSON. It loads NumPy."""
