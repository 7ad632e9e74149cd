"""`evalbook copy` to an object store and back."""

import pytest

from evalbook.errors import Problem
from evalbook.services.admin import checkup
from evalbook.store import copying
from tests.fixtures.make import contents, fill
from tests.support.minio import objects
from tests.support.server import evalbook


def test_a_store_moves_there_and_back_whole(opened, database_url, url, bucket, tmp_path):
    first = opened(tmp_path / "first.db")
    fill(first)
    done = evalbook("copy", database_url, "--chunks", url, "--database", tmp_path / "first.db")
    assert done.returncode == 0, done.stderr
    there, back = opened(database_url), opened(tmp_path / "back.db")
    assert there.sql("SELECT count(*), sum(length(data)) FROM chunks") == [(len(objects(bucket)), 0)]
    assert (contents(there), checkup.check(there.database).problems) == (contents(first), [])
    copying.copy(there.database, back.database)
    bucket.delete(list(objects(bucket)))
    assert (contents(back), checkup.check(back.database).problems) == (contents(first), [])


def test_a_copy_needs_a_prefix_of_its_own(one, opened, url, tmp_path):
    with pytest.raises(Problem, match="belongs to another"):
        copying.copy(one.database, opened(tmp_path / "new.db").database, url)


def test_a_lost_object_stops_a_copy_which_can_then_be_run_again(one, opened, minio, bucket, tmp_path):
    one.log("a")
    bucket.delete(min(objects(bucket)))
    target, other = opened(tmp_path / "new.db"), minio.new_url()
    with pytest.raises(Problem, match="is damaged, so nothing was copied"):
        copying.copy(one.database, target.database, other)
    assert target.names() == []
    one.log("again")
    with pytest.raises(Problem, match="Give that as --chunks"):
        copying.copy(one.database, target.database)
    copying.copy(one.database, target.database, other)
    assert (len(target.names()), checkup.check(target.database).problems) == (2, [])
