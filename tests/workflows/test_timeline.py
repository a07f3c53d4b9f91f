from collections import defaultdict

import pytest

from tests.workflows.helpers import MIB, fail, ref, refusal, sql, start, task, timer, wait

SKIPPED_AT_ONCE = {str(number): task(when=False) for number in range(60)}


def test_paging_through_events_of_one_microsecond_has_no_gap_or_repeat(engine):
    flow = start(engine, SKIPPED_AT_ONCE)

    events = flow.list("events", limit=7)

    assert len({event["at"] for event in events}) == 1
    assert [event["name"] for event in events] == [None, *reversed(SKIPPED_AT_ONCE), None]
    assert [event["id"] for event in events] == sorted({event["id"] for event in events}, reverse=True)
    assert events == flow.list("events", limit=1) == flow.list("events", limit=100)


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_internal_steps_are_hidden(engine, limit):
    joins = {str(number): timer(0, internal=True, after=["first"]) for number in range(20)}
    flow = start(engine, {"first": timer(0), **joins, "last": wait("0", after=list(joins))})
    flow.signal("0")

    assert [step["name"] for step in flow.list("steps", limit=limit)] == ["first", "last"]
    names = [event["name"] for event in flow.list("events", limit=limit)]
    assert names == [None, "last", "0", "0", "last", "first", "first", None]


def test_each_aggregate_counts_its_own_revisions_and_summaries_carry_no_payload(engine, worker):
    flow = start(engine, {"go": wait(), "a": task(ref("steps", "go"))}, "secret")
    flow.signal(payload="secret")
    engine.restart()
    worker.start_next().succeed("secret")

    stories = defaultdict(list)
    for event in reversed(flow.list("events")):
        stories[event["aggregate"], event["name"]].append((event["revision"], event["type"]))

    assert stories == {
        ("workflow", None): [(1, "STARTED"), (2, "SUCCEEDED")],
        ("workflow_step", "go"): [(1, "STARTED"), (2, "SUCCEEDED")],
        ("workflow_signal", "go"): [(1, "PENDING"), (2, "CONSUMED")],
        ("workflow_step", "a"): [(1, "STARTED"), (2, "SUCCEEDED")],
    }
    assert "secret" not in str(flow.list("events"))


def test_a_detail_is_cut_to_its_limit(engine):
    flow = start(engine, {"stop": fail(message=ref("input"))}, "é" * (MIB // 4))

    details = [engine.request("GET", f"{flow.path}/events/{event['id']}") for event in flow.list("events")]

    assert details[0].json["detail"]["message"].endswith("[cut]")
    assert max(len(detail.body) for detail in details) <= 64 << 10


def test_recovery_leaves_old_events_unchanged(engine, worker):
    flow = start(engine, {"a": task()})
    worker.start_next().fail()

    def details():
        return [engine.get(f"{flow.path}/events/{event['id']}") for event in flow.list("events")]

    old = details()
    flow.recover(reason="mended")
    worker.start_next().succeed()

    *new, recovered = details()[: -len(old)]
    assert details()[-len(old) :] == old
    assert (recovered["type"], recovered["detail"]["reason"], len(new)) == ("RECOVERED", "mended", 3)


def test_a_foreign_cursor_or_event_is_refused(engine):
    mine, other = start(engine, SKIPPED_AT_ONCE), start(engine, SKIPPED_AT_ONCE)

    for foreign in (f"{other.path}/events", f"{mine.path}/steps"):
        cursor = engine.get(foreign)["next_cursor"]
        assert "`cursor` is not from this list" in refusal(engine.request("GET", f"{mine.path}/events?cursor={cursor}"))
    for event_id in (other.list("events")[0]["id"], "0" * 32, "f" * 32, "nonsense"):
        assert engine.request("GET", f"{mine.path}/events/{event_id}").status == 404


def move_an_event_row(engine, flow):
    other = start(engine, {})
    [(row,)] = sql(engine, f"SELECT MAX(id) FROM orbit_events WHERE id > X'{other.id}'")
    sql(engine, f"UPDATE orbit_events SET id = X'{flow.id}{row.hex()[32:]}' WHERE id = X'{row.hex()}'")


@pytest.mark.parametrize(
    "damage",
    [
        move_an_event_row,
        lambda engine, flow: sql(engine, "UPDATE orbit_instances SET body = X'00'"),
        lambda engine, flow: sql(engine, "UPDATE orbit_blobs SET body = X'00'"),
    ],
    ids=["owner of an event", "instance", "frozen input"],
)
def test_a_corrupt_row_gives_no_part_of_a_page(engine, damage):
    flow = start(engine, SKIPPED_AT_ONCE, "x" * 5000)
    newest = flow.list("events")[0]["id"]

    damage(engine, flow)
    engine.restart()

    assert refusal(engine.request("GET", f"{flow.path}/events?limit=100")).startswith("UNAVAILABLE")
    if damage is not move_an_event_row:
        assert engine.request("GET", f"{flow.path}/events/{newest}").status == 503
