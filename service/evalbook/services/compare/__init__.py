"""Setting runs against each other: comparisons, leaderboards, summaries and the gate."""
