"""From a cross-validation table to the rows of one run for each model. It needs NumPy alone."""
