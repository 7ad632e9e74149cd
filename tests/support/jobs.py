"""Jobs, one at a time and in the test's own thread."""

from evalbook.domain.webhooks import WebhookHosts
from evalbook.services import jobs
from evalbook.store import jobs as table


def lease_next(database):
    """The job that has waited longest, or None."""
    with database.write() as session:
        due = table.due(session, ())
        return table.lease(session, *due[0]) if due else None


def run_next(database, hosts=None):
    """False if none is due."""
    job = lease_next(database)
    if job:
        jobs._work(database, job, hosts or WebhookHosts())
    return job is not None
