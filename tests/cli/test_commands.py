"""The day-to-day commands, against a real node and worker."""

# Fixtures are imported by name.
# ruff: noqa: F401, F811

import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from orbit.cli.main import main
from tests.client import shop
from tests.client.client_fixtures import client, queue, shop_node
from tests.support import free_port, run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def orbit(shop_node, point_at):
    """Runs a command line, and checks its exit code."""
    point_at(shop_node)

    def orbit(line, *more, exits=0, stdin=None):
        result = CliRunner().invoke(main, [*shlex.split(line), *map(str, more)], stdin, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    return orbit


def test_a_result_is_printed_exactly(orbit):
    printed = orbit("""tasks submit echo '{"b": 123456789012345678901234567890, "a": "é"}' --wait""").stdout
    assert printed == '{\n  "b": 123456789012345678901234567890,\n  "a": "é"\n}\n'


def test_the_exit_code_tells_how_a_task_ended(orbit, queue):
    assert "in decline" in orbit("""tasks submit decline '"no funds"' --wait""", exits=1).stderr
    assert "explain" in orbit("tasks submit idle --timeout 10ms --queue", queue, exits=4).stderr
    task_id = orbit("tasks submit charge 5").stdout.strip()
    assert f"orbit tasks resolve {task_id}" in orbit("tasks result", task_id, exits=3).stderr
    assert "the bank hung up" in orbit("tasks attempts", task_id).stdout
    assert "Traceback" in orbit("tasks show", task_id).stdout
    assert "Fix:" in orbit("tasks explain", task_id).stdout
    orbit("tasks resolve --outcome succeeded --result 7 --reason 'seen at the bank'", task_id)
    assert orbit("tasks result", task_id).stdout == "7\n"
    assert "seen at the bank" in orbit("audit").stdout


def test_users_text_cannot_drive_the_terminal(orbit, queue):
    nasty = "[red]\x1b[2J\x9b\u202e\nx"
    task_id = orbit("tasks submit --queue", queue, nasty, json.dumps(nasty, ensure_ascii=False)).stdout.strip()
    table, record, as_json = (
        orbit(*line).stdout
        for line in [("tasks list --queue", queue), ("tasks show", task_id), ("tasks show --json", task_id)]
    )
    assert "[red]\\x1b[2J\\x9b\\u202e\\nx" in table
    assert (table + record + as_json).replace("\n", "").isprintable()
    assert json.loads(as_json)["handler"] == nasty


@pytest.mark.parametrize(
    ("line", "exits", "fix"),
    [
        ("tasks submit echo {id:7}", 2, "Quote JSON for the shell"),
        ("tasks submit echo --delay 5", 2, "a number and a unit"),
        ("tasks submit echo --attempt-timeout 0s", 2, "attempt_timeout"),
        ("tasks submit echo --start-by 2030-01-01", 2, "with a zone"),
        ("tasks submit echo --queue absent", 1, "absent"),
        ("tasks submit --file - --priority high", 2, "need a HANDLER"),
        ("tasks show 12", 1, "32 hex digits"),
        ("tasks cancel", 2, "Give a TASK_ID"),
        (f"tasks cancel {'0' * 32} --dry-run", 2, "do not go with"),
        ("tasks cancel --state QUEUED", 2, "--yes"),
        ("queues pause absent", 1, "absent"),
        ("queues set --max-starts-per-second nan", 2, "none"),
        ("workflows publish absent.json", 1, "Cannot read absent.json"),
        ("deploy check absent:app", 1, "No module 'absent'"),
    ],
)
def test_a_mistake_ends_in_one_line_that_names_the_fix(orbit, line, exits, fix):
    assert fix in orbit(line, exits=exits).stderr.splitlines()[-1]


def test_no_node_is_one_line():
    finished = run("orbit", "tasks", "list", env={"ORBIT_URL": f"http://127.0.0.1:{free_port()}", "ORBIT_TOKEN": "t"})
    assert finished.returncode == 1
    assert re.fullmatch(r"Error: Cannot connect to .*`orbit dev`.*\n", finished.stderr)


def test_a_file_of_inputs_can_be_sent_twice(orbit, client, queue, tmp_path):
    file = tmp_path / "inputs.jsonl"
    file.write_bytes('\ufeff{"n": 1e2}\r\n\r\n "a\u2028b"\r\n[3]'.encode())
    line = ("tasks submit x --priority high --idempotency-key twice --queue", queue, "--file", file)
    first, second = orbit(*line), orbit(*line)
    tasks = [client.get_task(task_id) for task_id in first.stdout.split()]
    assert [bytes(task.input).decode() for task in tasks] == ['{"n": 1e2}', '"a\u2028b"', "[3]"]
    assert {task.priority_level for task in tasks} == {"HIGH"}
    assert (second.stdout, second.stderr) == (first.stdout, "Submitted 0 of 3 task(s); 3 already existed.\n")


@pytest.mark.parametrize(
    ("second_line", "cause"),
    [
        (b'{"handler": "x",}', "Line 2: JSON is malformed"),
        (b'{"handler": "x", "inptu": 1}', "Line 2: Object contains unknown field `inptu`"),
        (b'{"handler": "x", "mutex_key": "a "}', "Line 2: `mutex_key`"),
        (b'{"handler": "y", "idempotency_key": "k"}', "Line 2: line 1 has the same `idempotency_key`"),
        (b'{"handler": "x", "input": %b}' % (b"[" * 70 + b"]" * 70), "Line 2: `input` exceeds the nesting limit"),
        (b'{"handler": "caf\xe9"}', "save it as UTF-8"),
    ],
)
def test_one_bad_line_stops_the_whole_file(orbit, client, queue, second_line, cause):
    lines = b'{"handler": "x", "idempotency_key": "k"}\n' + second_line
    assert cause in orbit("tasks submit --file - --queue", queue, stdin=lines, exits=1).stderr
    assert list(client.list_tasks(queue_id=queue)) == []


def test_an_empty_file_is_an_error(orbit):
    assert "is empty" in orbit("tasks submit x --file -", stdin="\n", exits=1).stderr


def test_a_line_that_the_node_refuses_fails_alone(orbit, queue):
    lines = '{"handler": "x", "queue_id": "absent"}\n{"handler": "x"}\n'
    result = orbit("tasks submit --json --file - --queue", queue, stdin=lines, exits=1)
    refused, accepted = json.loads(result.stdout)
    assert (refused["error"]["code"], accepted["line"]) == ("NOT_FOUND", 2)
    assert re.search(r"Submitted 1 of 2 .* --idempotency-key file-\w+$", result.stderr)


def test_bulk_controls_count_first_and_then_act(orbit, client, queue):
    one, *_ = client.submit_many("x", range(25), queue=queue)
    assert "raise --limit" in orbit("tasks list --queue", queue).stderr
    assert "is CANCELLED" in orbit("tasks cancel", one.id).stdout
    assert "Would cancel 24 " in orbit("tasks cancel --dry-run --queue", queue).stdout
    assert "Cancelled 24 " in orbit("tasks cancel --yes --queue", queue).stdout
    assert "Retried 25 " in orbit("tasks retry --yes --state cancelled --queue", queue).stdout
    assert len(json.loads(orbit("tasks list --all --json --queue", queue).stdout)) == 50


def test_settings_change_only_when_named(orbit, queue):
    orbit("queues set --max-concurrency 2 --max-starts-per-second 0.5 --ageing 5m", queue)
    orbit("queues pause", queue)
    view = json.loads(orbit("queues set --max-concurrency none --json", queue).stdout)
    settings = [view[name] for name in ("max_concurrency", "max_starts_per_second", "ageing_ms", "paused")]
    assert settings == [None, 0.5, 300_000, True]
    assert re.search(rf"{re.escape(queue)} +yes", orbit("queues list").stdout)
    assert re.search("retention_ms +604800000", orbit("namespace set --retention 7d").stdout)


def test_a_tokens_secret_is_printed_once(orbit):
    token = json.loads(orbit("tokens create shop --scope tasks:read --expires-in 1h --json").stdout)
    listed = orbit("tokens list").stdout
    assert token["id"] in listed
    assert token["token"] not in listed
    assert "is revoked" in orbit("tokens revoke", token["id"]).stdout


def test_a_workflow_from_publishing_to_its_timeline(orbit, client, tmp_path):
    assert "approval" in orbit("workflows publish tests.client.shop:app").stdout
    (tmp_path / "copy.json").write_text(orbit("workflows definition approval").stdout)
    assert json.loads(orbit("workflows publish --json", tmp_path / "copy.json").stdout)[0]["version"] == 1
    instance = orbit("workflows start approval --business-key o1").stdout.strip()
    assert "PAUSED" in orbit("workflows pause", instance).stdout
    assert instance in orbit("workflows list --state paused").stdout
    orbit("workflows resume", instance)
    assert "review" in orbit("workflows explain", instance).stdout
    orbit("workflows signal --definition approval o1 review true")
    assert orbit("workflows result", instance).stdout == "true\n"
    assert "CONSUMED" in orbit("workflows signals", instance).stdout
    assert "SIGNAL" in orbit("workflows steps", instance).stdout
    newest, *_ = json.loads(orbit("workflows events --json", instance).stdout)
    assert newest["type"] in orbit("workflows events", instance, newest["id"]).stdout


def test_a_failed_workflow_is_recovered(orbit, client):
    instance = client.start(shop.pay, "no funds").id
    assert "no funds" in orbit("workflows result", instance, exits=1).stderr
    orbit(f"""workflows recover {instance} pay --skip '"cash"'""")
    assert orbit("workflows result", instance).stdout == '"cash"\n'


def test_deploy_check_fails_only_for_a_handler_that_is_needed_and_missing(orbit, client, queue):
    check = ("deploy check tests.client.shop:app --queue", queue)
    client.submit("repeat", queue=queue)
    orbit(*check)
    newer = client.submit("echo", queue=queue, version=2)
    assert re.search(r"echo +2 ", orbit(*check, exits=1).stdout)
    newer.cancel()
    orbit(*check)


def test_the_manuals_examples_run(orbit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inputs.jsonl").write_text("1\n2\n")
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/how-to/cli.md").read_text(), re.MULTILINE | re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines()]
    assert lines
    for line in lines:
        orbit(line.removeprefix("orbit "))
