"""Credentials, and what a type checker makes of the clients."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from orbit_sdk import CredentialsError
from orbit_sdk.credentials import Credentials, load_credentials

STORED = {"url": "http://file:1/", "token": "stored", "queue_id": "mail"}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".orbit").mkdir()
    return tmp_path / ".orbit" / "credentials.json"


def test_arguments_beat_the_environment_which_beats_the_file(file, monkeypatch):
    file.write_text(json.dumps(STORED))
    monkeypatch.setenv("ORBIT_URL", "https://a:1, https://b:2")
    monkeypatch.setenv("ORBIT_TOKEN", "")
    assert load_credentials() == Credentials(("https://a:1", "https://b:2"), "stored", "mail")
    assert load_credentials("http://c", "given", "q") == Credentials(("http://c",), "given", "q")
    assert load_credentials(credentials_file=file) == Credentials(("http://file:1",), "stored", "mail")


def test_a_url_and_a_token_need_no_file(file):
    assert load_credentials("http://a", "token").queue_id == "default"


@pytest.mark.parametrize(
    ("content", "fix"),
    [
        (None, "Run `orbit dev`"),
        ("s3cret", "must be JSON"),
        ('{"url": "http://a"}', "set ORBIT_TOKEN"),
        ('{"url": "a:1", "token": "s3cret"}', "https://HOST:PORT"),
        ('{"url": "http://me:s3cret@a", "token": "t"}', "https://HOST:PORT"),
        ('{"url": "http://a", "token": "s3cret\\r\\nX: y"}', "Copy it again"),
    ],
)
def test_bad_credentials_name_the_fix_and_no_secret(file, content, fix):
    if content:
        file.write_text(content)
    with pytest.raises(CredentialsError, match=fix) as raised:
        load_credentials()
    assert "s3cret" not in str(raised.value)


TYPED = """
from typing import Any, assert_type
from orbit_sdk import App, AsyncClient, Client, Flow
from orbit_sdk.wire.tasks import AttemptView, TaskView

app = App()
@app.task
async def length(text: str) -> int: return len(text)
@app.workflow
def measure(w: Flow, text: str) -> int: return w.task("a", length, text)

def blocking(client: Client) -> None:
    handle = client.submit(length, "a", priority="HIGH")
    assert_type(handle.result(), int)
    assert_type(handle.cancel(reason="r"), TaskView)
    assert_type(next(handle.attempts()), AttemptView)
    assert_type(client.submit("length", 1).result(), Any)
    assert_type(client.results(client.start_many(measure, ["a"])), list[int])
    client.submit(length, 1)  # wrong
    client.submit(length, "a", prio=1)  # wrong
    handle.resolve("DONE")  # wrong

async def awaiting(client: AsyncClient) -> None:
    assert_type(await (await client.start(measure, "a")).result(), int)
    assert_type(await client.task("id", length).result(), int)
    assert_type(await client.get_task("id"), TaskView)
    assert_type([task async for task in client.list_tasks(state="FAILED")], list[TaskView])
    client.get_task("id")  # wrong
"""


def test_mypy_infers_results_and_finds_mistakes(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "typed.py"]
    report = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(TYPED.split("\n"), 1) if line.endswith("# wrong")}
    assert {int(number) for number in re.findall(r"typed.py:(\d+): error", report)} == wrong, report
