"""Ranking many runs: leaderboards and summaries."""
