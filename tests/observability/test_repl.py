"""`orbit repl`, through a pipe and on a terminal."""

import json
import os
import pty
import re
import select
import subprocess
import termios
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from orbit.cli.main import main
from orbit_bench.rig.process import environment, script
from orbit_sdk import Client
from tests.support import eventually

GUIDE = (Path(__file__).parents[2] / "docs/how-to/observability.md").read_text()


@pytest.fixture
def piped(live_node, point_at):
    point_at(live_node)

    def piped(lines, *options, exits=0):
        result = CliRunner().invoke(main, ["repl", *options], lines, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    return piped


class Terminal:
    def __init__(self, node, home):
        self._screen = b""
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (50, 200))
        settings = {"HOME": str(home), "XDG_CONFIG_HOME": str(home), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        env = environment(node.client_env | settings)
        self.child = subprocess.Popen([script("orbit"), "repl"], env=env, start_new_session=True, **streams)
        self._slave = slave

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.child.kill()
        self.child.wait()
        os.close(self._master)
        os.close(self._slave)

    def expect(self, pattern):
        """Reads up to the end of the first match."""
        while not (found := re.search(pattern.encode(), self._screen, re.DOTALL)):
            assert select.select([self._master], [], [], 60)[0], f"{pattern!r} never came: {self._screen!r}"
            self._screen += os.read(self._master, 65536)
        self._screen = self._screen[found.end() :]
        return found

    def type(self, keys):
        os.write(self._master, keys.encode())

    def run(self, line, pattern):
        self.expect("default>")
        self.type(line + "\r")
        return self.expect(pattern)


def test_an_actor_is_killed_under_load_and_nothing_is_lost(live_node, point_at, tmp_path):
    point_at(live_node)
    finished, stop = [], threading.Event()

    def load():
        with Client() as client:
            while not stop.is_set():
                numbers = list(range(len(finished), len(finished) + 20))
                handles = client.submit_many("echo", numbers, safety="IDEMPOTENT", business_key="drill")
                assert client.results(handles, timeout=60) == numbers
                finished.extend(handle.id for handle in handles)

    def more_finish():
        so_far = len(finished)
        eventually(lambda: len(finished) > so_far + 20 or loading.done())

    row = r"NamespaceActor +running +\d+ +\d+ +(\d+)"
    with Terminal(live_node, tmp_path) as terminal, ThreadPoolExecutor() as pool:
        restarts = int(terminal.run("tree", row)[1])
        loading = pool.submit(load)
        try:
            more_finish()
            terminal.run("trace queues/default --count 30 --for 30s", "QueueActor +Enqueue +20")
            terminal.run("restart queues/default --kill", "Now running")
            more_finish()
            assert int(terminal.run("tree", row)[1]) == restarts + 1
            terminal.run("crashes", "namespace +Killed")
        finally:
            stop.set()
        loading.result()
    tasks = {task["id"]: task["state"] for task in live_node.api.items("/v1/tasks", business_key="drill")}
    assert tasks == dict.fromkeys(finished, "SUCCEEDED")


def test_a_terminal_completes_survives_mistakes_and_keeps_history(live_node, tmp_path):
    with Terminal(live_node, tmp_path) as terminal:
        terminal.run("tre", "Did you mean")
        terminal.run("inspect nobody", "there is no actor")
        terminal.expect("default>")
        terminal.type("insp\t")
        terminal.expect("ect")
        terminal.type(" queues/se\t")
        terminal.expect("rved")
        terminal.type("\r")
        terminal.expect("path +queues/served.*default>")
        terminal.type("\x04")
        assert terminal.child.wait(60) == 0
    with Terminal(live_node, tmp_path) as terminal:
        terminal.expect("default>")
        terminal.type("\x1b[A")
        terminal.expect("inspect queues/served")


def test_the_guides_commands_run(piped):
    commands = re.findall(r"^default> (.*)", GUIDE, re.MULTILINE)
    printed = piped("\n".join(commands)).stdout
    assert "Now running" in printed
    listed = re.findall(r"^(\w+)  ", piped("help").stdout, re.MULTILINE)
    assert len(listed) >= 9
    assert all(f"| `{command}" in GUIDE or f", `{command}" in GUIDE for command in listed)


def test_piped_commands_print_tables_or_json(piped):
    printed = piped("# a comment\n\ntop --over 50ms\ncommits --limit 1\nstatus\nhelp trace\nquit\ntree\n").stdout
    assert all(word in printed for word in ("MESSAGES/S", "p99", "serving", "--count"))
    assert "UPTIME" not in printed
    assert json.loads(piped("tree queues", "--json").stdout)["kind"] == "QueuesActor"


@pytest.mark.parametrize(
    ("line", "exits", "complaint"),
    [
        ("restart persistence", 1, "restart the node's process"),
        ("inspect 'open", 1, "quote as in a shell"),
        ("trace reads --for 1h", 2, "at most 30s"),
        ("print(1)", 2, "No such command"),
    ],
)
def test_a_pipe_stops_at_its_first_failure(piped, line, exits, complaint):
    result = piped(f"{line}\ntree\n", exits=exits)
    assert complaint in result.stderr
    assert not result.stdout


def test_a_queues_name_cannot_drive_the_terminal(piped, live_node):
    live_node.api.put("/v1/queues/%1B%5B2Jwipe", {})
    printed = piped("tree\ninspect 'queues/\x1b[2Jwipe'").stdout
    assert printed.count("\\x1b[2Jwipe") == 3
    assert "\x1b" not in printed
