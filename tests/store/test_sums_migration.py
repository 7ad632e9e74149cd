"""Schema 0006 gives old runs the sums that follow from their values, and drops jobs that nothing handles."""

import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from evalbook.metrics.registry import BUILT_IN
from evalbook.services.inspect.scores import stored_scores
from evalbook.services.stored_columns import StoredColumns
from evalbook.store import runs, scores
from evalbook.store.schema import open_database

FIXTURE = Path(__file__).parents[1] / "fixtures" / "0005.db.xz"


def test_a_store_of_schema_0005_gets_its_sums(tmp_path):
    path = tmp_path / "evalbook.db"
    path.write_bytes(lzma.decompress(FIXTURE.read_bytes()))
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("INSERT INTO jobs VALUES ('score_weeks', 'a', NULL, 0, 0, 1)")
    with closing(open_database(str(path))) as database:
        with database.read() as connection:
            assert not connection.exec_driver_sql("SELECT * FROM jobs WHERE kind = 'score_weeks'").all()
            migrated = scores.sums(connection, runs.all_seqs(connection))
            found = runs.by_seqs(connection, list(migrated))
        assert sorted(run.name for run in found) == ["line", "line", "two chunks"]
        for run in found:
            fresh = stored_scores(StoredColumns(database, run), BUILT_IN).sums
            assert migrated[run.seq].weight == fresh.weight
            assert migrated[run.seq].means.keys() >= {"mae", "rmse", "rmsle", "smape", "wape"}
            for name, means in migrated[run.seq].means.items():
                np.testing.assert_allclose(means, fresh.means[name], rtol=1e-12)
