"""Metrics, their standard errors and tests between runs, as pure numerics: arrays in, numbers out.

A `Metric` is a formula over per-row terms. A `Scorer` computes it from `Pairs` for each slice of a
`Partition`, and `inference` adds intervals and p-values.
"""
