"""The index of rows, against plain sets."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import func, select, text

from evalbook.store import row_index, row_levels
from evalbook.store.models import RowLevel, RowOverlap, RowPage, RowSet
from evalbook.store.schema import open_database


@pytest.fixture
def database(database_url):
    with closing(open_database(database_url)) as database:
        yield database


def add(database, owner, keys, scope="s"):
    with database.write(durable=False) as session:
        return row_index.add(session, scope, owner, np.array(keys, np.int64))


def remove(database, owner):
    with database.write(durable=False) as session:
        row_index.remove(session, "s", owner)


def find(database, keys):
    keys = np.array(keys, np.int64)
    with database.write(durable=False) as session:
        held = row_index.find(session, "s", keys)
        found = {owner: each.rows.tolist() for each in held for owner in each.owners}
        assert row_index.holders(session, "s", keys) == set(found)
        return found


def settle(database):
    while not row_index.merge(database, "s"):
        pass


def count(database, model):
    with database.read() as connection:
        return connection.scalar(select(func.count()).select_from(model))


def test_the_index_agrees_with_plain_sets_through_additions_removals_and_merges(database, monkeypatch):
    monkeypatch.setattr(row_index, "_MANY_KEYS", 100)
    rng = np.random.default_rng(0)
    pool = np.append(rng.integers(-(2**63), 2**63, 1500), [0, -(2**63), 2**63 - 1])
    sets = [rng.choice(pool, size) for size in [0, *rng.integers(1, 400, 30)]]
    sets += [keys[:150] for keys in sets[1:]]
    add(database, "elsewhere", pool, scope="other")
    owners = {}
    for step in range(120):
        if owners and rng.random() < 0.35:
            remove(database, gone := str(rng.choice(sorted(owners))))
            del owners[gone]
        else:
            owners[str(step)] = keys = sets[rng.integers(len(sets))]
            add(database, str(step), keys)
        if rng.random() < 0.3:
            row_index.merge(database, "s")
        wanted = sets[rng.integers(1, len(sets))]
        expected = {owner: np.flatnonzero(np.isin(wanted, keys)).tolist() for owner, keys in owners.items()}
        assert find(database, wanted) == {owner: rows for owner, rows in expected.items() if rows}
    assert row_index.damaged(database) == []
    for owner in owners:
        remove(database, owner)
    assert [count(database, model) for model in (RowSet, RowLevel, RowOverlap)] == [1, 1, 0]


def test_a_lookup_reads_only_the_pages_of_its_keys_and_a_known_set_reads_none(database, monkeypatch):
    days = np.random.default_rng(1).integers(-(2**63), 2**63, (30, 200))
    for day, keys in enumerate(days):
        add(database, str(day), keys)
    settle(database)
    assert (count(database, RowLevel), count(database, RowPage)) == (1, 24)
    read, real = [], row_levels.packing.integers
    monkeypatch.setattr(row_levels.packing, "integers", lambda data: read.append(data) or real(data))
    add(database, "again", days[5][::-1])
    assert set(find(database, days[5])) == {"5", "again"}
    assert (read, count(database, RowPage)) == ([], 24)
    assert find(database, [days[9][0]]) == {"9": [0]}
    assert len(read) == 4  # The keys and the sets of one page, for each of the two ways to ask.


def test_the_keys_of_removed_owners_are_freed(database):
    for day in range(8):
        add(database, str(day), np.arange(256) * 8 + day)
    settle(database)
    for day in range(4):
        remove(database, str(day))
    settle(database)
    assert count(database, RowPage) == 4


@pytest.mark.parametrize("interruption", ["changes", "another merge", "death"])
def test_a_merge_may_be_overtaken_or_cut_short(database, monkeypatch, interruption):
    for day in range(9):
        add(database, str(day), [day, 100])
    paged = row_levels.paged

    def overtaken(*given, **named):
        monkeypatch.undo()
        remove(database, "0")
        remove(database, "1")
        add(database, "back", [1, 100])
        if interruption == "another merge":
            settle(database)
        if interruption == "death":
            monkeypatch.setattr(row_levels, "drop", lambda *_: 1 / 0)
        return paged(*given, **named)

    monkeypatch.setattr(row_levels, "paged", overtaken)
    try:
        row_index.merge(database, "s")
    except ZeroDivisionError:
        assert count(database, RowLevel) == 8
    monkeypatch.undo()
    assert find(database, [0, 1, 2]) == {"back": [1], "2": [2]}
    assert row_index.damaged(database) == []
    for owner in ["back", *map(str, range(2, 9))]:
        remove(database, owner)
    assert count(database, RowPage) == 0


def test_concurrent_writers_and_merges_miss_no_overlap(database):
    def write(worker):
        numbers = []
        for day in range(12):
            numbers.append(add(database, f"{worker} {day}", [day, 1000 * (worker + 1) + day]))
            row_index.merge(database, "s")
        return numbers

    with ThreadPoolExecutor(4) as pool:
        written = list(pool.map(write, range(4)))
    with database.read() as connection:
        for numbers in written:
            for day, number in enumerate(numbers):
                assert row_index.around(connection, number) == {f"{worker} {day}" for worker in range(4)}
    assert row_index.damaged(database) == []


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE row_pages SET row_keys = row_sets",
        "UPDATE row_pages SET row_sets = row_keys",
        "DELETE FROM row_pages",
        "UPDATE row_levels SET checksum = 1",
        "DELETE FROM row_levels",
    ],
)
def test_damage_is_found(database, damage):
    add(database, "a", [1, 5, 7])
    with database.write() as session:
        session.execute(text(damage))
    assert row_index.damaged(database) == ["s"]
    with database.write() as session:
        row_index.clear(session, "s")
    assert row_index.damaged(database) == []


def test_a_long_transaction_merges_by_itself(database):
    with database.write() as session:
        for day in range(70):
            row_index.add(session, "s", str(day), np.array([day]))
    assert count(database, RowLevel) < 32
    assert find(database, [69, 0]) == {"69": [0], "0": [1]}


def test_most_of_a_large_set_is_looked_up_only_where_it_and_its_neighbours_are(database, monkeypatch):
    days = np.random.default_rng(2).integers(-(2**63), 2**63, (6, 2000))
    for day, keys in enumerate(days):
        add(database, str(day), keys)
    add(database, "neighbour", [days[3][7], 1])
    searched, real = [], row_levels.search

    def search(reader, levels, keys):
        searched.extend(level.size for level in levels if len(keys) > 4)
        return real(reader, levels, keys)

    monkeypatch.setattr(row_levels, "search", search)
    assert find(database, days[3][:1800]) == {"3": list(range(1800)), "neighbour": [7]}
    assert searched == [2000, 2] * 2
    assert find(database, [*days[3][:1800], days[5][0]])["5"] == [1800]


WRITER = """
import itertools, sys
import numpy as np
from evalbook.store import row_index
from evalbook.store.schema import open_database

database = open_database(sys.argv[1])
for day in itertools.count():
    with database.write() as session:
        row_index.add(session, "s", str(day), np.arange(3000) * 10**6 + day)
    print(day, flush=True)
    row_index.merge(database, "s")
"""


def test_a_writer_that_is_killed_as_it_merges_loses_nothing(database, database_url):
    with subprocess.Popen([sys.executable, "-c", WRITER, database_url], stdout=subprocess.PIPE) as writer:
        try:
            stored = [int(writer.stdout.readline()) for _ in range(row_levels.MERGE_AT)]
        finally:
            writer.kill()
    assert row_index.damaged(database) == []
    settle(database)
    assert find(database, stored) == {str(day): [day] for day in stored}
