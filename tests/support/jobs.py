"""Jobs, one at a time and in the test's own thread."""

from evalbook.domain.webhooks import WebhookHosts
from evalbook.services import jobs


def run_next(database, hosts=None):
    """False if none is due."""
    job = jobs._lease(database)
    if job:
        jobs._work(database, job, hosts or WebhookHosts())
    return job is not None
