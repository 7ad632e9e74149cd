"""A log, a post and an undo cost their own rows, however many runs and posts are stored."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from sqlalchemy import event

from evalbook.services.actuals import reading
from evalbook.services.admin import checkup
from tests.api.test_actuals import actuals, counts, own, post, undo, waiting


@contextmanager
def work(api):
    """This thread's statements, and the steps that SQLite takes for them, in tens."""
    done, mine = SimpleNamespace(statements=0, steps=0), threading.get_ident()

    def step():
        done.steps += threading.get_ident() == mine

    def note(connection, *_):
        done.statements += threading.get_ident() == mine
        connection.connection.set_progress_handler(step, 10)

    event.listen(api.database.engine, "before_cursor_execute", note)
    yield done
    event.remove(api.database.engine, "before_cursor_execute", note)
    mine = None


def ids_of(day):
    return [f"order-{each:x}" for each in np.random.default_rng(day).integers(0, 2**62, 10)]


def a_day(api, day):
    """The work of each of a day's requests."""
    ids, replies = ids_of(day), []
    requests = {
        "log": lambda: waiting(api, ids=ids, predicted=[1] * 10),
        "post": lambda: post(api, ids, [2] * 10),
        "correct": lambda: post(api, ids[:3], [3] * 3, correct=True),
        "undo": lambda: undo(api, replies[-1]),
        "correct again": lambda: post(api, ids[:2], [4] * 2, correct=True),
        "log with actuals": lambda: api.table(
            "own", {"id": ids, "actual": [2] * 10, "predicted": [1] * 10}, dataset="deliveries"
        ),
    }
    found = {}
    for name, request in requests.items():
        with work(api) as found[name]:
            replies.append(request())
    return found


def test_a_days_requests_do_not_grow_with_the_days_that_are_stored(lite):
    days = [a_day(lite, day) for day in range(70)]
    for name in days[0]:
        for measure in ("statements", "steps"):
            early, late = (
                min(getattr(day[name], measure) for day in some) for some in (days[8:18], days[-10:])
            )
            assert late <= 1.15 * early, (name, measure)
    assert checkup.check(lite.database).problems == []


def test_an_undo_reads_only_the_posts_on_its_rows_and_each_once(lite, monkeypatch):
    for number in range(6):
        waiting(lite, f"m{number}", ids=list(range(40)), predicted=[number] * 40)
    first, *_ = [post(lite, [row, row + 20], [row, row]) for row in range(20)]
    fix = post(lite, [0], [7], correct=True)
    read, real = [], reading.of_post
    monkeypatch.setattr(reading, "of_post", lambda *given: read.append(given[1].post.id) or real(*given))
    undo(lite, fix)
    assert read == [fix["id"], first["id"]]
    assert [actuals(lite, f"m{number}") for number in range(6)] == [list(range(20)) * 2] * 6


def test_an_undo_brings_back_what_a_post_on_other_columns_gave(api):
    waiting(api, more={"code": ["a", "b", "c"]})
    api.call(
        "POST", "/actuals", {"dataset": "deliveries", "on": ["code"], "pairs": {"code": ["a"], "actual": [5]}}
    )
    undo(api, post(api, [1, 2], [6, 7], correct=True))
    assert actuals(api, "eta") == [5, None, None]


def test_a_damaged_post_can_be_undone(lite):
    waiting(lite)
    post(lite, [1], [28])
    last = post(lite, [2, 3], [15, 16])
    hashes = f"SELECT hash FROM post_chunks WHERE post_id = '{last['id']}'"
    lite.sql(f"UPDATE chunks SET data = x'00' WHERE hash IN ({hashes})")
    undo(lite, last)
    assert actuals(lite, "eta") == [28, None, None]


def test_a_correction_that_was_reversed_reaches_a_run_logged_since(api):
    own(api, "old", actual=[10, 15, 40])
    post(api, [1], [11], correct=True)
    back = post(api, [1], [10], correct=True)
    new = own(api, "new", actual=[10, 15, 40])
    assert (new["revision"], new.get("notes")) == (1, None)
    undo(api, back)
    assert actuals(api, "old") == actuals(api, "new") == [11, 15, 40]


def test_an_own_actual_that_conflicts_with_a_correction_gets_a_note(api):
    own(api, "old", actual=[10, 15, 40])
    post(api, [1, 2], [11, 16], correct=True)
    assert not own(api, "agrees", actual=[11, 16, 40]).get("notes")
    (note,) = own(api, "differs", actual=[12, 16, 40])["notes"]
    assert note.startswith("Kept 1 actual of the run's own")
    replaced, kept = own(api, "both", actual=[12, 15, 40])["notes"]
    assert (replaced[:10], kept) == ("Replaced 1", note)
    assert actuals(api, "both") == [12, 16, 40]


def test_a_run_without_actuals_is_told_how_to_wait_for_them(lite):
    as_json = lite.table("eta", {"id": [1], "predicted": [2]}, dataset="d", expect=422)
    as_file = lite.file("id,predicted\n1,2\n", dataset="d", expect=422)
    assert "`actuals=dataset`" in as_json["detail"]
    assert "`actuals=dataset`" in as_file["detail"]


@pytest.mark.parametrize("damage", ["UPDATE row_pages SET checksum = 0", "DELETE FROM row_pages"])
def test_a_request_mends_the_damage_that_it_meets_in_the_index(api, damage):
    waiting(api)
    post(api, [1, 9], [28, 5])
    api.sql(damage)
    assert counts(post(api, [2], [15])) == [1, 0, 0, 0, 1]
    api.sql(damage)
    assert waiting(api, "late", ids=[9, 2, 8])["pending"] == 1
    assert checkup.check(api.database).problems == []


@pytest.mark.parametrize("table", ["row_owners", "row_sets", "row_levels"])
def test_check_mends_an_index_that_has_lost_rows(api, table):
    waiting(api)
    post(api, [9], [5])
    api.sql(f"DELETE FROM {table}")
    assert "index of the ids" in checkup.check(api.database).problems[0]
    assert checkup.check(api.database, repair=True).repaired
    assert counts(post(api, [2], [15])) == [1, 0, 0, 0, 1]
    assert waiting(api, "late", ids=[9, 7, 8])["pending"] == 2
    assert checkup.check(api.database).problems == []


def test_check_mends_the_index_of_replaced_rows_too(lite):
    for day in range(12):
        waiting(lite, ids=ids_of(day), predicted=[1] * 10)
    lite.wait_for_jobs()
    lite.sql("UPDATE row_pages SET checksum = 0")
    assert len(checkup.check(lite.database, repair=True).repaired) == 2
    assert checkup.check(lite.database).problems == []
    waiting(lite, ids=ids_of(3)[:4], predicted=[2] * 4)
    assert lite.get("/runs/eta@all")["pending"] == 120
