"""When ticks fall, above all around a change of the clock."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from orbit.testing.engine import Engine
from tests.triggers.helpers import refusal, schedule, started


def preview(engine, cron, timezone="UTC", after="2030-01-01T00:00:00Z", count=3):
    body = {"cron": cron, "timezone": timezone, "after": after, "count": count}
    return engine.post("/v1/schedules/preview", body)["items"]


def local(times, timezone):
    return [datetime.fromisoformat(time).astimezone(ZoneInfo(timezone)).strftime("%d %H:%M%z") for time in times]


CLOCK_CHANGES = {
    "hourly, repeated hour": (
        *("30 * * * *", "Europe/Helsinki", "2027-10-31T02:00:00+03:00"),
        ["31 02:30+0300", "31 03:30+0300", "31 03:30+0200", "31 04:30+0200"],
    ),
    "daily, repeated hour": (
        *("30 3 * * *", "Europe/Helsinki", "2027-10-30T00:00:00+03:00"),
        ["30 03:30+0300", "31 03:30+0300", "01 03:30+0200"],
    ),
    "daily, from inside the repeated hour": (
        *("30 3 * * *", "Europe/Helsinki", "2027-10-31T03:10:00+02:00"),
        ["01 03:30+0200", "02 03:30+0200"],
    ),
    "weekday midnight, over a gap": (
        *("0 0 * * 1-5", "America/Chicago", "2027-03-11T12:00:00-06:00"),
        ["12 00:00-0600", "15 00:00-0500", "16 00:00-0500"],
    ),
    "daily, in a gap": (
        *("30 2 * * *", "America/Chicago", "2027-03-13T00:00:00-06:00"),
        ["13 02:30-0600", "14 03:00-0500", "15 02:30-0500"],
    ),
    "several fixed times in one gap": (
        *("0,30 2,3 * * *", "America/Chicago", "2027-03-14T00:00:00-06:00"),
        ["14 03:00-0500", "14 03:30-0500", "15 02:00-0500"],
    ),
    "daily, in a half-hour gap": (
        *("15 2 * * *", "Australia/Lord_Howe", "2027-10-02T00:00:00+10:30"),
        ["02 02:15+1030", "03 02:30+1100", "04 02:15+1100"],
    ),
    "daily, in a repeated half hour": (
        *("45 1 * * *", "Australia/Lord_Howe", "2027-04-03T12:00:00+11:00"),
        ["04 01:45+1100", "05 01:45+1030"],
    ),
    "hourly, repeated half hour": (
        *("45 * * * *", "Australia/Lord_Howe", "2027-04-04T01:00:00+11:00"),
        ["04 01:45+1100", "04 01:45+1030", "04 02:45+1030"],
    ),
    "a later hour, after a half-hour shift": (
        *("*/20 5 * * *", "Australia/Lord_Howe", "2027-10-03T00:10:00+10:30"),
        ["03 05:00+1100", "03 05:20+1100", "03 05:40+1100"],
    ),
    "daily, at a skipped midnight": (
        *("@daily", "America/Santiago", "2027-09-03T12:00:00-04:00"),
        ["04 00:00-0400", "05 01:00-0300", "06 00:00-0300"],
    ),
    "hourly on the day whose midnight is skipped": (
        *("0 * * * sun", "America/Havana", "2027-03-12T12:00:00-05:00"),
        ["14 01:00-0400", "14 02:00-0400"],
    ),
    "daily, at a repeated midnight": (
        *("0 0 * * *", "America/Havana", "2027-11-06T12:00:00-04:00"),
        ["07 00:00-0400", "08 00:00-0500"],
    ),
}


@pytest.mark.parametrize(("cron", "timezone", "after", "expected"), CLOCK_CHANGES.values(), ids=CLOCK_CHANGES)
def test_preview_live_firing_catch_up_and_backfill_give_the_same_times(cron, timezone, after, expected):
    start = datetime.fromisoformat(after).astimezone(UTC)
    settings = {"cron": cron, "timezone": timezone, "overlap": "ALLOW", "missed": "ALL"}
    with Engine(start=start + timedelta(seconds=1)) as live, Engine(start=start + timedelta(seconds=1)) as absent:
        times = preview(live, cron, timezone, after, len(expected))
        span = datetime.fromisoformat(times[-1]) - start + timedelta(seconds=30)
        schedule(live, **settings)
        schedule(absent, **settings)

        live.advance(span)
        absent.restart(seconds=span.total_seconds())
        schedule(absent, "late", handler="late", **settings)
        absent.post("/v1/schedules/late/backfill", {"start": (start + timedelta(seconds=1)), "end": times[-1]})

        assert local(times, timezone) == expected
        assert started(live) == started(absent) == started(absent, "late") == times


def test_a_restart_inside_the_repeated_hour_repeats_no_daily_job():
    with Engine(start=datetime(2027, 10, 30, 23, 45, tzinfo=UTC)) as orbit:
        for name, cron in {"hourly": "30 * * * *", "daily": "30 3 * * *"}.items():
            schedule(orbit, name, handler=name, cron=cron, timezone="Europe/Helsinki", overlap="ALLOW")

        orbit.advance(minutes=85)
        orbit.restart(minutes=1)
        orbit.advance(minutes=90)

        assert [time[11:16] for time in started(orbit, "hourly")] == ["00:30", "01:30", "02:30"]
        assert [time[11:16] for time in started(orbit, "daily")] == ["00:30"]


@pytest.mark.parametrize(
    ("timezone", "day"),
    [("Europe/Helsinki", "2027-10-30"), ("Australia/Lord_Howe", "2027-04-03"), ("America/Santiago", "2027-09-04")],
)
@pytest.mark.parametrize("cron", ["*/20 * * * *", "10,40 0-3 * * *", "*/30 1,3 * * *"])
def test_the_next_time_does_not_depend_on_when_one_asks(orbit, timezone, day, cron):
    start = datetime.fromisoformat(f"{day}T12:00:00Z")
    times = preview(orbit, cron, timezone, start, 100)

    for minutes in range(0, 18 * 60, 17):
        after = start + timedelta(minutes=minutes)
        later = [time for time in times if datetime.fromisoformat(time) > after]
        assert preview(orbit, cron, timezone, after, 1) == later[:1]


@pytest.mark.parametrize("cron", ["0 0 * * 0", "0 0 * * 7", "0 0 * * SUN", "0 0 * jan sUn", "@weekly", " @WEEKLY "])
def test_sunday_has_many_spellings(orbit, cron):
    assert schedule(orbit, cron=cron, timezone="utc")["next_tick_at"] == "2030-01-06T00:00:00.000000Z"


@pytest.mark.parametrize(
    ("days", "expected"), [("sat-sun", [5, 6, 12]), ("WED,FRI-SUN", [2, 4, 5]), ("SUN-SUN", [6, 13, 20])]
)
def test_a_range_of_days_may_end_on_sunday(orbit, days, expected):
    assert [datetime.fromisoformat(time).day for time in preview(orbit, f"0 0 * * {days}")] == expected


@pytest.mark.parametrize(
    ("timing", "reason"),
    [
        ({"cron": "0 0 * * 8"}, "bad day-of-week"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */20 * MON#2"}, "matches no date"),
        ({"cron": "* 2 * MAR SUN#2", "timezone": "America/Chicago"}, "skip all of its times"),
        ({"cron": "* * * * * *"}, "for seconds, use `interval_ms`"),
        ({"cron": "@reboot"}, "@daily"),
        ({"cron": ""}, "five fields"),
        ({"cron": "@daily", "timezone": "Mars/Olympus"}, "`timezone`"),
        ({"cron": "@daily", "timezone": "../UTC"}, "`timezone`"),
        ({"cron": "@daily", "interval_ms": 1000}, "not both"),
        ({"interval_ms": 1000, "timezone": "Asia/Tokyo"}, "no effect"),
        ({"interval_ms": 0}, "interval_ms"),
        ({}, "`cron` or `interval_ms`"),
    ],
)
def test_an_impossible_timing_is_refused_with_its_reason(orbit, timing, reason):
    previewed = orbit.request("POST", "/v1/schedules/preview", timing)
    created = orbit.request("POST", "/v1/schedules", {"name": "job", "handler": "job", **timing})

    assert refusal(previewed) == refusal(created)
    assert created.status == 400
    assert reason in refusal(created)[1]


def test_a_preview_is_strictly_after_and_ends_with_the_calendar(orbit):
    assert preview(orbit, "0 0 29 2 *", after="2032-02-29T00:00:00Z", count=1) == ["2036-02-29T00:00:00.000000Z"]
    assert preview(orbit, "@hourly", after="2030-01-01T00:59:59.999999Z", count=1) == ["2030-01-01T01:00:00.000000Z"]
    assert preview(orbit, "@daily", "Pacific/Kiritimati", after="3999-12-31T23:00:00Z") == []
    assert orbit.post("/v1/schedules/preview", {"interval_ms": 45_000, "count": 2})["items"] == [
        "2030-01-01T12:00:45.000000Z",
        "2030-01-01T12:01:30.000000Z",
    ]
