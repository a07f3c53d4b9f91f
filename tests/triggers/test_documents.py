"""The examples in the three guides and in sdk/examples run."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path
from urllib.parse import unquote, urlsplit

import django
import pymysql
import pytest
import sqlalchemy.orm
from click.testing import CliRunner
from django.conf import settings
from django.db import connections, transaction
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from orbit.cli.main import main
from orbit_bench.rig.mysql import connect
from tests.support import WorkerProcess, eventually, query
from tests.triggers.helpers import tasks

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "sdk" / "examples"


@pytest.fixture(scope="module")
def shared_node(module_launch):
    return module_launch.dev()


@pytest.fixture
def orbit(shared_node, point_at):
    point_at(shared_node)
    return shared_node


@pytest.fixture
def shop(mysql_url, monkeypatch):
    monkeypatch.setenv("ORBIT_OUTBOX_URL", mysql_url)
    command("orbit outbox install")
    return mysql_url


@pytest.fixture
def read_guide(orbit, monkeypatch):
    def read(name):
        guide = types.ModuleType("guide")
        monkeypatch.setitem(sys.modules, "guide", guide)
        for kind, text in re.findall(
            r"^```(\w+)\n(.*?)^```", (ROOT / f"docs/how-to/{name}.md").read_text(), re.M | re.S
        ):
            if kind == "python":
                exec(text, vars(guide))
            elif kind == "json":
                orbit.api.post(f"/v1/{name}", json.loads(text))
            else:
                for line in text.splitlines():
                    command(line)
        return guide

    return read


def command(line):
    result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def example(name):
    return subprocess.run([sys.executable, EXAMPLES / name], capture_output=True, text=True, check=True).stdout


def serve(launch, orbit, name):
    return launch.start(WorkerProcess(launch.folder("worker"), orbit, name, env={"PYTHONPATH": os.fspath(EXAMPLES)}))


def test_the_schedules_guide(orbit, read_guide):
    guide = read_guide("schedules")
    with guide.Client() as client:
        for name, declared in guide.app.schedules.items():
            client.create_schedule(name, declared.target, **declared.options)

        assert [each.name for each in client.list_schedules()] == ["close the books", "report", "south", "tidy", "west"]
        assert [tick.state for tick in client.list_ticks("south")] == ["SKIPPED", "SKIPPED", "STARTED"]


def test_the_subscriptions_guide(orbit, read_guide):
    read_guide("subscriptions")

    assert {"shipped", "trouble"} <= {each["name"] for each in orbit.api.items("/v1/subscriptions")}


def test_the_outbox_guide_with_pymysql_sqlalchemy_and_django(orbit, shop, read_guide):
    guide, url = read_guide("outbox"), urlsplit(shop)
    query(shop, "CREATE TABLE orders (id INT PRIMARY KEY)")
    pymysql.install_as_MySQLdb()
    server = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": unquote(url.password or "")}
    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.mysql", "NAME": url.path[1:], **server}})
    django.setup()
    database = sqlalchemy.create_engine(url._replace(scheme="mysql+pymysql").geturl(), poolclass=sqlalchemy.NullPool)

    with connect(shop) as connection:
        guide.place_with_pymysql(connection, 1)
    with sqlalchemy.orm.Session(database) as session:
        guide.place_with_sqlalchemy(session, 2)
    with database.connect() as outer, outer.begin() as undone:
        guide.place_with_sqlalchemy(sqlalchemy.orm.Session(outer), 3)
        undone.rollback()
    guide.place_with_django(4)
    with transaction.atomic():
        guide.place_with_django(5)
        transaction.set_rollback(True)
    connections.close_all()

    async def place_with(driver, order):
        engine = create_async_engine(url._replace(scheme=f"mysql+{driver}").geturl(), poolclass=sqlalchemy.NullPool)
        async with AsyncSession(engine) as session:
            await guide.place_with_async_sqlalchemy(session, order)

    asyncio.run(place_with("asyncmy", 6))
    asyncio.run(place_with("aiomysql", 7))
    command("orbit relay --once")

    assert query(shop, "SELECT id FROM orders ORDER BY id") == [(1,), (2,), (4,), (6,), (7,)]
    assert sorted(task["input"] for task in tasks(orbit.api, handler="send_receipt")) == [1, 2, 4, 6, 7]


def test_the_scheduled_report_example(orbit, launch):
    serve(launch, orbit, "scheduled_report")
    eventually(lambda: orbit.api.get("/v1/schedules/sales_report"))

    output = example("scheduled_report.py")

    orbit.api.request("DELETE", "/v1/schedules/sales_report")
    assert "Sales in the north since" in output


def test_the_failure_alerts_example(orbit, launch):
    serve(launch, orbit, "failure_alerts")

    assert example("failure_alerts.py") == "Alert: import_file is FAILED: prices.csv has no header row\n"


def test_the_outbox_example(orbit, shop):
    example("outbox_signup.py")
    command("orbit relay --once")

    assert [task["input"] for task in tasks(orbit.api, handler="welcome")] == ["kept@example.com"]
