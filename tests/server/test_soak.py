"""A short form of the soak test on a whole installation."""

import pytest

from benchmarks import soak
from tests.support import minio, pgbouncer


def test_nothing_acknowledged_is_lost_when_a_replica_and_the_object_store_are_killed(cluster):
    if not pgbouncer.program():
        pytest.skip(pgbouncer.MISSING)
    if not minio.program():
        pytest.skip(minio.ABSENT)
    report = soak.installation(cluster, seconds=3, writers=6, readers=2)
    faults = {name: report[name] for name in ("lost", "undeleted", "versions given twice", "problems")}
    assert faults == {"lost": 0, "undeleted": 0, "versions given twice": 0, "problems": []}
    assert report["acknowledged by stage"]["that is back"] > 0
    assert 500 not in report["statuses"]
