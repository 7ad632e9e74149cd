"""A model in production, whose errors in the north triple on Monday, 23 March 2026."""

import numpy as np

WORSE_SINCE = "2026-03-23"


def log_weeks(client, name="eta", worsens=True, weeks=18):
    rng = np.random.default_rng(0)
    day = np.datetime64("2026-01-05") + np.arange(weeks * 7).repeat(20)
    region = np.tile(["north", "south"], len(day) // 2)
    worse = worsens & (day >= np.datetime64(WORSE_SINCE)) & (region == "north")
    return client.log(
        name,
        actual=np.full(len(day), 30.0),
        predicted=30 + rng.normal(size=len(day)) * np.where(worse, 3, 1),
        id=np.arange(len(day)),
        time=day,
        features={"region": region},
        dataset="deliveries",
    )
