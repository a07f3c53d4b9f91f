import re
import subprocess
from functools import partial
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from orbit.cli.main import main
from orbit.domain.tasks import transitions
from orbit.store import cluster
from orbit.testing import harness
from orbit_sdk import App, Run
from tests.support import Api
from tests.workflows.helpers import start
from tests.workflows.test_compensation import SAGA, succeed_all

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
            assert name.removesuffix("_bucket") in families
            states = {each.labels.get("state") for each in scrape.samples if each.name == name}
            assert not state or not states or state in states


def test_waits_and_run_times_are_histograms_by_handler(fast_engine):
    for handler in ("quick", "slow"):
        submit(fast_engine, handler)
    fast_engine.advance(seconds=2)
    quick, slow = sorted(fast_engine.worker("quick", "slow").running, key=lambda attempt: attempt.grant.handler)
    quick.succeed()
    fast_engine.advance(seconds=70)
    slow.fail()
    scrape = Scrape(fast_engine)
    assert [scrape("orbit_attempt_wait_seconds_bucket", le=le) for le in ("1.0", "2.5", "+Inf")] == [0, 2, 2]
    assert [scrape("orbit_attempt_run_seconds_bucket", le=le) for le in ("0.005", "60.0", "300.0")] == [1, 1, 2]
    assert scrape("orbit_attempt_run_seconds_sum", handler="slow") == pytest.approx(70)
    assert scrape("orbit_tasks_finished_total", handler="slow", state="FAILED") == 1


def test_handler_labels_are_bounded(fast_engine):
    for minute in range(2):
        tasks = [{"handler": f"{minute}-{number}", "policy": {"total_timeout_ms": 1000}} for number in range(300)]
        fast_engine.post("/v1/tasks/batch", {"tasks": tasks})
        fast_engine.advance(minutes=1)
    scrape = Scrape(fast_engine)
    assert len({each.labels["handler"] for each in scrape.samples if "handler" in each.labels}) == 101
    assert (scrape("orbit_tasks_finished_total", handler=""), scrape("orbit_tasks_finished_total")) == (500, 600)


def test_a_stuck_compensation_shows_across_a_restart_until_it_is_recovered(fast_engine):
    worker, flow = fast_engine.worker("work", "undo"), start(fast_engine, SAGA)
    succeed_all(worker)
    flow.control("cancel")
    assert Scrape(fast_engine)("orbit_compensations_stuck") == 0
    worker.running[0].fail()
    assert Scrape(fast_engine)("orbit_compensations_stuck") == 1
    fast_engine.restart()
    fast_engine.advance(minutes=1)
    assert Scrape(fast_engine)("orbit_compensations_stuck") == 1
    flow.recover()
    succeed_all(worker)
    scrape = Scrape(fast_engine)
    assert scrape("orbit_compensations_stuck") == 0
    assert scrape("orbit_workflows_finished_total", state="CANCELLED") == scrape("orbit_workflows_finished_total") == 1


def test_a_blocked_workflow_is_counted(fast_engine, monkeypatch):
    app = App()

    @app.workflow
    async def broken(run: Run) -> None:
        raise ZeroDivisionError

    with monkeypatch.context() as patch:
        patch.setattr(harness, "Engine", lambda start: fast_engine)
        patch.setattr(fast_engine, "close", lambda: None)
        with harness.Harness(app) as orbit:
            orbit.client.start(broken)
            orbit.run_until_idle()
            assert Scrape(fast_engine)("orbit_workflows_blocked") == 1


def test_skipped_ticks_are_counted_by_reason(fast_engine):
    fast_engine.post("/v1/schedules", {"name": "often", "interval_ms": 1000, "handler": "echo"})
    fast_engine.advance(seconds=5)
    assert Scrape(fast_engine)("orbit_ticks_skipped_total", schedule="often", reason="OVERLAP") == 4


@pytest.mark.soak
def test_promtool_accepts_the_page_and_the_rules_and_the_new_alerts_fire(fast_engine, tmp_path):
    def promtool(*arguments, given=b""):
        done = subprocess.run(["promtool", *arguments], input=given, cwd=tmp_path, capture_output=True, check=False)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()

    def case(alert, series, firing):
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        check = {"expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})', "eval_time": "30m"}
        expected = [{"labels": "{}", "value": 1}] if firing else []
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [{**check, "exp_samples": expected}]}

    def tasks(failed, retried, succeeded):
        return {
            'orbit_tasks_finished_total{handler="a", state="FAILED"}': f"0+{failed}x30",
            'orbit_tasks_retried_total{handler="a"}': f"0+{retried}x30",
            'orbit_tasks_finished_total{handler="a", state="SUCCEEDED"}': f"0+{succeeded}x30",
        }

    waits = {f'orbit_attempt_wait_seconds_bucket{{le="{le}"}}': "0+1x30" for le in ("900.0", "+Inf")}
    cases = [
        case("OrbitHandlerFailing", tasks(2, 2, 3), True),
        case("OrbitHandlerFailing", tasks(1, 1, 9), False),
        case("OrbitTasksWaitLong", {**waits, 'orbit_attempt_wait_seconds_bucket{le="300.0"}': "0x30"}, True),
        case("OrbitWorkflowsFailing", {'orbit_workflows_finished_total{state="FAILED"}': "_x25 1x5"}, True),
        case("OrbitWorkflowsFailing", {'orbit_workflows_finished_total{state="FAILED"}': "1x30"}, False),
        case("OrbitWorkflowBlocked", {"orbit_workflows_blocked": "1x30"}, True),
        case("OrbitCompensationStuck", {"orbit_compensations_stuck": "0x25 1x5"}, True),
        case("OrbitTicksSkipped", {'orbit_ticks_skipped_total{reason="OVERLAP"}': "_x25 1x5"}, True),
        case("OrbitTicksSkipped", {'orbit_ticks_skipped_total{reason="PAUSED"}': "0+1x30"}, False),
    ]
    (tmp_path / "rules.yml").write_text(re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"rule_files": ["rules.yml"], "tests": cases}))
    fast_engine.worker("echo", run=lambda attempt: attempt.succeed())
    submit(fast_engine, "echo")

    promtool("check", "metrics", given=fast_engine.request("GET", "/metrics").body)
    promtool("check", "rules", "rules.yml")
    promtool("test", "rules", "cases.yml")
