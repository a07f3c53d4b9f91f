"""The FastAPI example, run as its header says."""

import runpy
from pathlib import Path

from click.testing import CliRunner
from starlette_testclient import TestClient

import orbit_sdk
from orbit.cli.main import main
from tests.support import WorkerProcess, eventually

EXAMPLES = Path(__file__).parents[2] / "sdk" / "examples"


def orbit(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_a_signup_gets_its_credit_once(launch, point_at, mysql_url, monkeypatch, request):
    node = launch.dev()
    point_at(node)
    orbit_sdk.configure()
    request.addfinalizer(orbit_sdk.configure)
    monkeypatch.setenv("ORBIT_OUTBOX_URL", mysql_url)
    orbit("outbox", "install")
    env = {"PYTHONPATH": str(EXAMPLES), "ORBIT_OUTBOX_URL": mysql_url}
    launch.start(WorkerProcess(launch.folder("worker"), node, "fastapi_signup:tasks", env=env))

    with TestClient(runpy.run_path(EXAMPLES / "fastapi_signup.py")["api"]) as web:
        statuses = [web.post("/users", params={"email": "ada@example.com"}).status_code for _ in range(2)]
        orbit("relay", "--once")

        assert statuses == [201, 409]
        assert eventually(lambda: web.get("/credit").json() == 500)
    assert len(list(orbit_sdk.default_client().list_tasks(handler="grant_credit"))) == 1
