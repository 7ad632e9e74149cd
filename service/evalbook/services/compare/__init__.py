"""Two runs, or two sets of runs, against each other: comparisons, segments and the gate."""
