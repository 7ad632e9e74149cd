"""The spool: a folder in which runs and actuals wait while their server cannot take them.

`outbox` sends an upload or spools it, `files` keeps the folder, `delivery` sends what waits, and `backlog`
lists it and checks questions against it.
"""
