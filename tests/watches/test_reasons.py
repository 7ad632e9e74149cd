"""Which reasons raise an alert, and why they end."""

import time

import orjson
import polars as pl
import pytest

from evalbook.errors import Unavailable
from evalbook.protocol import limits
from evalbook.services.watches import verdicts
from tests.api.test_history import days
from tests.watches.conftest import Driven

FIRING, RECOVERED, RESOLVED, ERROR = (
    f"watch.{each}" for each in ("firing", "recovered", "resolved", "error")
)
DAY = 86_400


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by some seconds."""
    real, offset = time.time_ns, [0]
    monkeypatch.setattr(time, "time_ns", lambda: real() + offset[0])

    def move(seconds):
        offset[0] += int(seconds * 10**9)

    return move


def weeks(api, first, count, name="eta", change=lambda rows: rows, **how):
    api.frame(name, change(days(7 * first, 7 * count, **how)))
    api.work()


def endings(api):
    return [reason["ended"] for reason in api.alerts("reasons")[-1]]


def test_a_second_model_raises_its_own_alert_and_ends_on_its_own(both):
    both.put(name=None, max=5)
    for name, error in [("a", 9), ("b", 90), ("a", 1), ("b", 1)]:
        both.score(error, name)
    assert both.alerts() == [FIRING, FIRING, RECOVERED, RESOLVED]
    assert [("`a`" in text, "`b`" in text) for text in both.alerts("text")] == [
        (True, False),
        (False, True),
    ] * 2
    assert "is back at 1, within the maximum of 5. The watch still has 1 reason." in both.alerts("text")[2]


def test_reasons_of_one_check_share_an_alert_however_many_they_are(one):
    one.put(name=None, max=5)
    for number in range(45):
        one.log(f"model-{number}", [1], [10])
    one.work()
    (text,) = one.alerts("text")
    assert (len(text) <= 2000, text.endswith("more."), len(one.alerts("reasons")[0])) == (True, True, 45)
    one.score(9, "model-9")
    one.score(9, "z")
    assert [len(reasons) for reasons in one.alerts("reasons")] == [45, 1]


def test_a_bound_alerts_again_when_its_excess_has_doubled(one):
    one.put(max=5)
    counts = []
    for error in (5.01, 5.1, 7, 8, 9.5):
        one.score(error)
        counts.append(len(one.alerts()))
    assert counts == [1, 1, 2, 2, 3]


def test_a_degradation_alerts_again_when_it_has_doubled(one):
    one.put(every="week")
    weeks(one, 0, 16)
    weeks(one, 16, 4, noise=2)
    weeks(one, 20, 6, noise=2.3)
    assert one.alerts() == [FIRING]
    weeks(one, 26, 2, noise=4.5)
    assert (one.alerts(), "has worsened again" in one.alerts("text")[-1]) == ([FIRING, FIRING], True)


def test_a_closed_store_ends_its_reason_and_mutes_no_other(one):
    one.put(every="week", by="weather", max=2)
    weeks(one, 0, 6, rain_noise=5)

    def dry(rows):
        return rows.filter(weather="dry")

    weeks(one, 6, 3, change=dry)
    assert one.alerts() == [FIRING]
    weeks(one, 9, 1, change=dry)
    assert (one.alerts(), endings(one)) == ([FIRING, RESOLVED], ["no_rows"])
    weeks(one, 10, 1, change=dry, noise=5)
    assert {reason["where"] for reason in one.alerts("reasons")[2]} == {"weather = 'dry'"}


def test_deleting_the_runs_before_a_fault_does_not_end_it(one):
    one.put(every="week")
    weeks(one, 0, 16)
    weeks(one, 16, 6, noise=2)
    one.call("DELETE", "/runs/eta@1")
    one.work()
    weeks(one, 22, 8, noise=2)
    assert (one.state(), one.alerts()) == ("firing", [FIRING])
    worse = one.get("/watches/w")["reasons"][0]["value"]
    weeks(one, 30, 2)
    assert (one.alerts(), endings(one)) == ([FIRING, RESOLVED], ["back"])
    assert f"against {worse:.3g} while it was" in one.alerts("text")[1]


@pytest.mark.parametrize(
    ("setting", "ending"), [({"baseline_from": "2026-04-27"}, "baseline"), ({"retired": True}, "retired")]
)
def test_a_new_baseline_or_retiring_ends_a_reason(one, setting, ending):
    weeks(one, 0, 16)
    weeks(one, 16, 6, noise=2)
    one.put(every="week")
    one.call("PATCH", "/models", {"name": "eta", **setting})
    one.work()
    assert (one.alerts(), endings(one), ending in one.alerts("text")[1]) == (
        [FIRING, RESOLVED],
        [ending],
        True,
    )


def test_other_settings_are_not_told_as_a_recovery(one):
    one.score(9)
    one.put(max=5)
    one.put(max=5, format="text")
    one.put(max=10)
    assert (one.alerts(), endings(one)) == ([FIRING, RESOLVED], ["settings"])


def test_a_model_that_gets_a_third_of_its_actuals_fires(one):
    def some(rows):
        return rows.with_columns(pl.when(pl.col("id").hash(1) % 10 < 3).then("actual").alias("actual"))

    one.put(every="week")
    for first, count, noise in [(0, 16, 1), (16, 3, 5)]:
        rows = some(days(7 * first, 7 * count, noise))
        one.frame("eta", rows.drop("actual"), dataset="d", actuals="dataset")
        known = rows.drop_nulls("actual").select("id", "actual").to_dict(as_series=False)
        one.call("POST", "/actuals", {"dataset": "d", "pairs": known})
        one.work()
    assert (one.state(), one.alerts()) == ("firing", [FIRING])


@pytest.mark.parametrize("kind", ["no_rows", "no_actuals"])
def test_a_feed_that_stops_is_stale_by_its_own_rhythm(one, wait, kind):
    def a_day(day, *, has_actuals=True):
        rows = days(day, 1)
        one.frame(
            "eta",
            rows if has_actuals else rows.drop("actual"),
            dataset="d",
            actuals=None if has_actuals else "dataset",
        )
        one.work()

    one.put(every="day")
    for day in range(6):
        wait(DAY)
        a_day(day)
    for day, expected in [(6, []), (7, [FIRING] * (kind == "no_rows")), (8, [FIRING])]:
        wait(1.1 * DAY)
        a_day(day, has_actuals=False) if kind == "no_actuals" else one.work()
        assert one.alerts() == expected
    assert [reason["kind"] for reason in one.get("/watches/w")["reasons"]] == [kind]
    assert "eta has had no " in one.http.get("/watches").text
    for version in range(1, 5):
        one.call("DELETE", f"/runs/eta@{version}")
    one.work()
    assert one.alerts() == [FIRING]
    a_day(9)
    assert one.alerts() == [FIRING, RESOLVED]


def test_a_feed_that_resumes_is_not_at_once_short_of_actuals(one, wait):
    one.frame("eta", days(0, 1))
    one.put(every="day", stale_after="2d")
    wait(9 * DAY)
    one.work()
    one.frame("eta", days(9, 1).drop("actual"), dataset="d", actuals="dataset")
    one.work()
    assert one.alerts() == [FIRING, RESOLVED]


def test_a_short_silence_fires_with_no_request(api, receiver):
    api.frame("eta", days(0, 1))
    settings = {"every": "day", "stale_after": "2s", "webhook": receiver.url}
    api.call("PUT", "/watches/w", settings)
    receiver.wait_for(1)
    assert [reason["kind"] for reason in orjson.loads(receiver.posts[0][2])["data"]["reasons"]] == ["no_rows"]


def test_the_upgrade_raises_no_alert_and_none_for_a_name_that_was_silent(one, wait):
    for day in range(6):
        wait(DAY)
        one.frame("dead", days(day, 1))
    one.score(9, evaluated_at="2026-01-01")
    one.put(name=None, every="day", max=5)
    one.sql("DELETE FROM alerts")
    one.sql("""UPDATE watches SET verdict = '{"state":"ok","reasons":[],"reason_count":0,"error":null}'""")
    for _ in range(2):
        wait(9 * DAY)
        one.work()
        assert ([each["name"] for each in one.get("/watches/w")["reasons"]], one.alerts()) == (["eta"], [])
    one.frame("dead", days(6, 1))
    one.work()
    wait(90 * DAY)
    one.work()
    assert "`dead` has had no new rows" in one.alerts("text")[0]


def test_a_drifted_column_is_a_reason_that_outlasts_the_runs_before_it(one):
    def with_km(factor):
        return lambda rows: rows.with_columns((pl.col("actual") * factor).alias("*km*"))

    one.put("plain", every="week")
    one.put(every="week", drift=True)
    weeks(one, 0, 16, change=with_km(1))
    weeks(one, 16, 2, change=with_km(1000))
    (reason,) = one.get("/watches/w")["reasons"]
    assert (reason["kind"], reason["column"], one.state("plain")) == ("drift", "*km*", "ok")
    assert "of `*km*` went from" in one.alerts("text")[0]
    assert "eta has drifted since 2026-04-27. The median of *km*" in one.http.get("/watches").text
    one.call("DELETE", "/runs/eta@1")
    weeks(one, 18, 1, change=with_km(1000))
    assert one.alerts() == [FIRING]
    weeks(one, 19, 1, change=with_km(1))
    assert one.alerts() == [FIRING, RESOLVED]


def test_a_history_that_cannot_be_read_is_told_once_and_ends_nothing(one):
    one.table("eta", {"time": ["2020-01-01"], "actual": [1], "predicted": [9], "region": ["n"]})
    one.put(every="day", where="region = 'n'", max=5)
    one.score(1)
    one.score(1)
    assert (one.state(), one.alerts()) == ("firing", [FIRING, ERROR])
    assert "no column that fits" in one.alerts("text")[1]


def test_a_metric_that_stays_undefined_is_told(one):
    one.put(metric="mape")
    for expected in ([], [ERROR], [ERROR]):
        one.log("eta", [0, 2], [1, 3])
        one.work()
        assert one.alerts() == expected


def test_checks_that_are_put_off_for_an_hour_are_told(one, wait, monkeypatch):
    def busy(*_):
        raise Unavailable("busy", "Busy.")

    one.put()
    monkeypatch.setattr(verdicts, "judge", busy)
    for expected in ([], [], [ERROR], [ERROR]):
        one.work()
        assert one.alerts() == expected
        wait(2000)


def test_only_the_names_that_changed_are_read_again(one, monkeypatch):
    for name in "abc":
        one.score(1, name)
    one.put(name=None)
    read, asked = verdicts._history, []
    monkeypatch.setattr(verdicts, "_history", lambda *given: asked.extend(given[2]) or read(*given))
    one.score(2, "b")
    assert asked == ["b"]


def test_prometheus_gets_a_bounded_number_of_values(one, monkeypatch):
    monkeypatch.setattr(limits.WATCH_VALUES, "most", 2)
    one.put(name=None)
    for error, name in enumerate("aabc"):
        one.score(error, name)
    lines = [
        each for each in one.http.get("/prometheus").text.split("\n") if each.startswith("evalbook_watch_v")
    ]
    labels = 'project="default",slice="",split="",watch="w"'
    assert lines == [
        f'evalbook_watch_value{{metric="mae",name="{name}",{labels}}} {value}'
        for name, value in [("a", 1.0), ("b", 2.0)]
    ]


def test_chat_tools_get_their_bodies_and_users_text_stays_text(lite, receiver):
    api = Driven(lite)
    for number in range(30):
        api.log(f"{number} **a** <at>b</at> @here {{{{DATE(2026-01-01T00:00:00Z)}}}} {'😀' * 99}", [1], [9])
    for format in ("text", "teams"):
        api.put(format, name=None, max=5, format=format, webhook=receiver.url)
        api.work()
    plain, teams = (orjson.loads(body) for _, _, body in receiver.posts)
    assert (plain, len(plain["text"].encode("utf-16-le")) <= 4000) == ({"text": api.alerts("text")[0]}, True)
    (attachment,) = teams["attachments"]
    assert (teams["type"], attachment["contentType"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
    )
    inlines = [inline for block in attachment["content"]["body"] for inline in block["inlines"]]
    assert {inline["type"] for inline in inlines} == {"TextRun"}
    assert {inline["fontType"] for inline in inlines if "**a**" in inline["text"]} == {"Monospace"}
    assert [mark for mark in ("<", "@", "{{", "`") if any(mark in inline["text"] for inline in inlines)] == []
