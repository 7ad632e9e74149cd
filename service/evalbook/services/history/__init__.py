"""A metric over time, and since when it has been worse."""
