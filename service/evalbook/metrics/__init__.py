"""The definition of each metric, and the scan of the rows that computes it: arrays in, numbers out."""
