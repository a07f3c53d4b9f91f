import re
from functools import partial
from pathlib import Path

import yaml
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from orbit.cli.main import main
from orbit.domain.tasks import transitions
from orbit.store import cluster
from tests.support import Api

GUIDE = (Path(__file__).parents[2] / "docs/how-to/observability.md").read_text()


class Scrape:
    def __init__(self, engine):
        reply = engine.request("GET", "/metrics")
        assert reply.status == 200
        self.families = list(text_string_to_metric_families(reply.body.decode()))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name, **labels):
        values = [each.value for each in self.samples if each.name == name and labels.items() <= each.labels.items()]
        assert values, f"there is no {name} with {labels}"
        return sum(values)


def submit(engine, handler, **options):
    return engine.post("/v1/tasks", {"handler": handler, **options})["id"]


def test_throughput_and_waits_by_priority(fast_engine):
    submit(fast_engine, "echo", priority="HIGH")
    submit(fast_engine, "echo", delay_ms=3_600_000)
    fast_engine.advance(seconds=3)
    waiting = Scrape(fast_engine)
    assert waiting("orbit_tasks_ready", queue="default", priority="HIGH") == 1
    assert waiting("orbit_oldest_ready_seconds", priority="HIGH") == 3
    assert waiting("orbit_tasks_delayed") == waiting("orbit_handlers_unserved") == 1

    fast_engine.worker("echo", capacity=7, run=lambda attempt: attempt.succeed(None))
    done = Scrape(fast_engine)
    assert done("orbit_tasks_finished_total", state="SUCCEEDED") == done("orbit_tasks_started_total") == 1
    assert done("orbit_task_wait_seconds_total", priority="HIGH") == 3
    assert done("orbit_tasks_ready") == done("orbit_handlers_unserved") == 0
    assert (done("orbit_workers"), done("orbit_worker_capacity")) == (1, 7)


def test_a_lost_worker_shows_as_a_reconciling_task(fast_engine):
    submit(fast_engine, "charge", policy={"attempt_timeout_ms": 1000})
    fast_engine.worker("charge")
    assert Scrape(fast_engine)("orbit_tasks_running") == 1
    fast_engine.advance(seconds=2)
    assert Scrape(fast_engine)("orbit_tasks_reconciling") == 1


def test_commits_are_counted_across_restarts(fast_engine):
    submit(fast_engine, "echo", input="x" * 5000)
    fast_engine.post("/v1/node/actors/namespace/restart", {"kill": True})
    scrape, commits = Scrape(fast_engine), fast_engine.get("/v1/node/commits")["items"]
    assert scrape("orbit_commit_seconds_count") == len(commits)
    assert scrape("orbit_commit_bytes_sum") == sum(commit["bytes"] for commit in commits) > 5000
    assert scrape("orbit_actor_restarts_total", actor="namespace") == 1


def test_parked_and_halted_namespaces_are_counted(fast_engine, park):
    fast_engine.machine.bootstrap("other")
    fast_engine.machine.run_job(partial(cluster.halt, namespace=2, seen=1000, found=7))
    park(fast_engine, "default")
    scrape = Scrape(fast_engine)
    assert scrape("orbit_namespace_state", state="parked") == 1
    assert scrape("orbit_node_namespaces", state="parked") == scrape("orbit_node_namespaces", state="halted") == 1


def test_quarantined_tasks_are_counted(fast_engine, monkeypatch):
    monkeypatch.setattr(transitions, "authorize", lambda *arguments: 1 / 0)
    fast_engine.worker("echo")
    submit(fast_engine, "echo")
    assert Scrape(fast_engine)("orbit_quarantined") == 1


def test_a_jump_in_the_databases_time_raises_the_alarm(fast_engine, monkeypatch):
    assert Scrape(fast_engine)("orbit_node_clock_alarm") == 0
    monkeypatch.setattr(fast_engine.machine, "_start_time", fast_engine.machine.now() + 3600_000_000)
    fast_engine.advance(seconds=4)
    assert Scrape(fast_engine)("orbit_node_clock_alarm") == 1


def test_the_guides_token_scrapes_a_real_node(live_node, point_at):
    point_at(live_node)
    line = re.search(r"^orbit (tokens create .*)", GUIDE, re.MULTILINE)[1]
    reply = Api(live_node.url, CliRunner().invoke(main, line).stdout.strip()).request("GET", "/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert b"orbit_node_ready 1.0" in reply.body


def test_labels_are_bounded_and_no_queue_changes_its_label(fast_engine):
    odd = 'a "queue"\\\n'
    for name in [*map(str, range(300)), "a%20%22queue%22%5C%0A"]:
        fast_engine.send("PUT", f"/v1/queues/{name}", {})
    fast_engine.run_until_idle()
    submit(fast_engine, "echo", queue_id=odd)
    first = Scrape(fast_engine)
    assert first("orbit_tasks_ready", queue=odd) == 1
    submit(fast_engine, "echo", queue_id="299")
    second = Scrape(fast_engine)
    assert (second("orbit_tasks_ready", queue=""), second("orbit_tasks_ready")) == (1, 2)
    labels = [{each.labels["queue"] for each in scrape.samples if "queue" in each.labels} for scrape in (first, second)]
    assert labels[0] == labels[1]
    assert len(labels[0]) == 51


def test_the_guide_lists_every_metric_and_its_rules_use_real_ones(fast_engine):
    scrape = Scrape(fast_engine)
    families = {family.name + "_total" * (family.type == "counter") for family in scrape.families}
    rows = "\n".join(line.split("|")[1] for line in GUIDE.splitlines() if line.startswith("| `orbit_"))
    assert set(re.findall(r"orbit_\w+", rows)) == {name for name in families if name.startswith("orbit_")}

    config, rules = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL))
    assert config["scrape_configs"][0]["authorization"]["credentials_file"]
    for rule in rules["groups"][0]["rules"]:
        for name, state in re.findall(r'(orbit_\w+)(?:\{state="(\w+)"\})?', rule["expr"]):
            assert scrape(name, **({"state": state} if state else {})) >= 0
