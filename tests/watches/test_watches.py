"""Setting watches, and the states and alerts that follow from runs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from evalbook.errors import Unavailable
from evalbook.protocol import limits
from evalbook.server.app import create_app
from evalbook.services.admin import access
from evalbook.services.caller import Caller
from evalbook.services.watches import checks, verdicts
from evalbook.store.schema import open_database
from tests.support.api import Api
from tests.support.server import evalbook

FIRING, RESOLVED = "watch.firing", "watch.resolved"


def test_each_change_of_state_is_one_alert(both):
    states = [both.put(max=5)["state"]]
    for error in (1, 5, 6, 7, 2, 9):
        both.score(error)
        states.append(both.state())
    assert states == ["learning", "ok", "ok", "firing", "firing", "ok", "firing"]
    assert (both.alerts(), both.alerts("delivery")) == ([FIRING, RESOLVED, FIRING], ["none"] * 3)
    assert "The `mae` of `eta` is 6 on 2" in both.alerts("text")[0]
    (reason,) = both.get("/watches/w")["reasons"]
    assert (reason["kind"], reason["value"], reason["reference"]) == ("max", 9, 5)


def test_a_repeated_put_keeps_the_secret_and_the_state(both, receiver):
    both.score(9)
    first = both.put(max=5, webhook=receiver.url)
    stored = both.sql("SELECT secret FROM watches")
    again = both.put(max=5, min=None, webhook=receiver.url)
    assert (first["state"], first["webhook"], stored) == ("firing", "127.0.0.1", [(first["secret"],)])
    assert (again["changed_at"], both.sql("SELECT secret FROM watches")) == (first["changed_at"], stored)
    shown = str([again, both.get("/watches"), both.get("/watches/w"), both.get("/alerts")])
    assert ("whsec_" in shown, "s3cret" in shown, both.alerts()) == (False, False, [FIRING])
    assert (both.put(max=10)["state"], both.alerts()) == ("ok", [FIRING, RESOLVED])


def test_puts_at_once_show_one_secret_and_raise_one_alert(both):
    both.score(9)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: Api(both.app).call("PUT", "/watches/w", {"max": 5}), range(6)))
    assert (sum("secret" in reply for reply in replies), both.alerts()) == (1, [FIRING])


def test_a_bound_is_judged_on_the_newest_point_of_any_series(one):
    one.put(name=["eta", "cost"], min=2, split="test")
    one.score(3, split="test", evaluated_at="2026-02-01")
    one.score(1, split="test", evaluated_at="2026-01-01")
    one.score(1, split="train")
    one.score(1, name="other", split="test")
    assert one.state() == "ok"
    one.score(1, name="cost", split="test")
    assert "below the minimum of 2" in one.alerts("text")[0]


def test_deleting_the_runs_ends_the_firing(one):
    one.score(9)
    one.put(max=5)
    one.call("DELETE", "/runs/eta")
    one.work()
    assert (one.state(), one.alerts()) == ("learning", [FIRING, RESOLVED])


@pytest.mark.parametrize(
    "settings",
    [
        {"metric": "mea"},
        {"zone": "Mars/Olympus"},
        {"zone": "../etc"},
        {"zone": "Europe"},
        {"every": "fortnight"},
        {"where": "rmse <"},
        {"min": 3, "max": 2},
        {"min_worsening": -0.1},
        {"x": "step"},
        {"by": "region"},
        {"maxx": 1},
        {"format": "slack"},
        {"stale_after": "3s"},
        {"stale_after": "3", "every": "day"},
        {"stale_after": "0s", "every": "day"},
        {"webhook": ""},
    ],
    ids=str,
)
def test_a_bad_watch_is_not_stored(one, settings):
    one.put(expect=422, **settings)
    assert one.get("/watches")["watches"] == []


def test_the_number_of_watches_is_limited(one, monkeypatch):
    monkeypatch.setattr(limits.WATCHES, "most", 1)
    one.put()
    assert "WATCHES" in one.put("second", expect=413)["detail"]
    assert one.put(max=3)["max"] == 3


def test_a_watch_with_an_error_says_so_and_holds_up_no_other(one):
    one.put("a", average_by="region", max=5)
    one.put("b", max=5)
    one.score(9)
    broken, sound = one.get("/watches")["watches"]
    assert ("region" in broken["error"], broken["state"], sound["state"]) == (True, "learning", "firing")
    figures = one.http.get("/prometheus").text
    assert 'evalbook_watch_error{project="default",watch="a"} 1.0' in figures
    assert 'evalbook_watch_state{project="default",state="firing",watch="b"} 1.0' in figures
    assert 'evalbook_watch_state{project="default",state="ok",watch="b"} 0.0' in figures
    one.table("eta", {"actual": [1, 2], "predicted": [1, 2], "region": ["n", "s"]})
    one.work()
    assert [one.get("/watches/a")[field] for field in ("error", "state")] == [None, "ok"]


def test_a_check_that_the_server_is_too_busy_for_is_made_later(one, monkeypatch):
    def busy(*_):
        raise Unavailable("busy", "Busy.")

    one.put(max=5)
    with monkeypatch.context() as patch:
        patch.setattr(verdicts, "judge", busy)
        one.score(9)
    assert one.get("/watches/w")["error"] == "Busy."
    one.retry()
    assert one.state() == "firing"


def test_a_watch_is_checked_only_if_its_runs_or_their_labels_changed(one):
    one.score(9, tags={"live": "no"})
    checked_at = one.put(max=5, where="tags.live = 'yes'")["checked_at"]
    one.score(9, name="other")
    assert one.get("/watches/w")["checked_at"] == checked_at
    one.call("PATCH", "/runs/eta", {"tags": {"live": "yes"}})
    one.work()
    assert one.state() == "firing"


def test_watches_are_woken_each_hour_and_checked_again_on_a_new_day(one, monkeypatch):
    checked_at = one.put()["checked_at"]
    one.work()
    tomorrow = verdicts.now() + 86_400 * 10**6
    monkeypatch.setattr(verdicts, "now", lambda: tomorrow)
    one.sql("UPDATE jobs SET due_at = 0, subject = '0'")
    one.work()
    assert one.get("/watches/w")["checked_at"] != checked_at
    assert one.sql("SELECT kind FROM jobs") == [("wake watches",)]


@pytest.mark.parametrize("slow", ["job", "put"])
def test_a_slow_check_does_not_undo_a_newer_one(both, monkeypatch, slow):
    both.put(max=5)
    both.log("eta", [1, 2], [1, 2])
    reading = "judge" if slow == "job" else "judge_all"
    judge = getattr(verdicts, reading)

    def overtaken(*arguments):
        monkeypatch.setattr(verdicts, reading, judge)
        stale = judge(*arguments)
        both.log("eta", [1, 2], [10, 11])
        checks.check_project(both.database, "default")
        return stale

    monkeypatch.setattr(verdicts, reading, overtaken)
    if slow == "put":
        both.put(max=5)
    both.work()
    assert (both.state(), both.alerts()) == ("firing", [FIRING])


def test_alerts_are_paged_and_outlive_their_watch(both):
    both.put(max=5)
    both.put("other", max=5)
    for error in (9, 1, 9):
        both.score(error)
    both.call("DELETE", "/watches/w")
    first = both.get("/alerts", limit=4)
    second = both.get("/alerts", limit=4, cursor=first["next"])
    assert (first["alerts"] + second["alerts"], second["next"]) == (both.get("/alerts")["alerts"], None)
    assert both.alerts(watch="w") == [FIRING, RESOLVED, FIRING]
    assert "'other'" in both.call("DELETE", "/watches/otter", expect=404)["detail"]
    both.get("/watches/w", expect=404)


def test_roles_and_projects_hold(one):
    one.score(9, project="theirs")
    one.put(max=5, project="theirs")
    reader, ours = (
        Api(one.app, access.create_token(Caller(one.database), role, role, project).secret)
        for role, project in (("read", "theirs"), ("write", "ours"))
    )
    assert (reader.get("/watches/w")["state"], len(reader.get("/alerts")["alerts"])) == ("firing", 1)
    reader.call("PUT", "/watches/w", {}, expect=403)
    reader.call("DELETE", "/watches/w", expect=403)
    assert (ours.get("/watches")["watches"], ours.get("/alerts")["alerts"]) == ([], [])
    ours.call("DELETE", "/watches/w", expect=404)
    ours.call("PUT", "/watches/w", {"project": "theirs"}, expect=403)
    ours.get("/alerts", project="theirs", expect=403)
    assert ours.call("PUT", "/watches/w", {"max": 5})["state"] == "learning"


def test_a_users_text_cannot_mention_link_or_break_out(one):
    name = "<!here> @all `[a](http://127.0.0.1)` &lt;"
    one.score(9, name=name)
    one.put("@channel", name=name, max=5)
    (text,) = one.alerts("text")
    assert [markup for markup in ("<", ">", "@", "](", "://", "&") if markup in text] == []
    assert text.count("`") == 8


def test_a_backup_and_a_copy_keep_watches_and_their_outbox(one, receiver, database_url, tmp_path):
    one.score(9)
    secret = one.put(max=5, webhook=receiver.url)["secret"]
    assert evalbook("backup", tmp_path / "saved.db", "--database", tmp_path / "lite.db").returncode == 0
    assert evalbook("copy", database_url, "--database", tmp_path / "saved.db").returncode == 0
    with closing(open_database(database_url)) as database, database.read() as connection:
        assert connection.exec_driver_sql("SELECT secret FROM watches").scalar() == secret
    copied = Api(create_app(database_url, tokenless=True))
    with closing(copied.database):
        assert copied.get("/watches") == one.get("/watches")
        copied.wait_for_jobs()
    assert receiver.ids() == one.alerts("id")


def test_a_watch_says_when_its_metric_is_undefined(one):
    one.put(metric="mape")
    for actual, is_blind in [([0, 2], True), ([1, 2], False)]:
        one.log("eta", actual, [1, 3])
        one.work()
        assert ("is undefined" in (one.get("/watches/w")["error"] or "")) == is_blind
