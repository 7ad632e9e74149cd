"""Runs, the questions that can be asked about them, and the answers, as plain typed values."""
