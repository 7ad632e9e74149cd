"""Standard errors, confidence intervals and significance tests, as pure numerics."""
