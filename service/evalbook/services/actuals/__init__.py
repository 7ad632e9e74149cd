"""Actuals that come after their predictions, or are corrected."""
