"""Django projects, each in processes of its own: the example shop, a probing app beside it, and the manual's."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import django
import pytest
from pymysql import OperationalError

from orbit_bench.rig.mysql import scratch_database
from orbit_bench.rig.process import environment
from orbit_sdk import Client, TaskReconciling
from tests.support import Process, eventually, query

ROOT = Path(__file__).parents[2]
SHOP = ROOT / "sdk" / "examples" / "django_shop"
PROBE = {"DJANGO_SETTINGS_MODULE": "probe_settings", "PYTHONPATH": os.fspath(Path(__file__).parent / "project")}
MANAGE = [sys.executable, SHOP / "manage.py"]


def manage(*arguments, env, status=0):
    done = subprocess.run([*MANAGE, *arguments], cwd=SHOP, env=environment(env), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_shops_own_tests_and_the_probes_on_mysql(mysql_url):
    output = manage("test", "catalog", "orders", "probe", "--noinput", env={**PROBE, "DATABASE_URL": mysql_url})

    assert "Ran 28 tests" in output


def test_the_manuals_project_on_sqlite(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "__init__.py").touch()
    (tmp_path / "settings.py").write_text(
        'INSTALLED_APPS = ["shop"]\nDATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}\n'
    )
    for name, text in re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/how-to/django.md").read_text(), re.S):
        with (tmp_path / name).open("a") as file:
            file.write(text)

    assert "Ran 1 test" in manage("test", "shop", "--settings", "settings", "--pythonpath", tmp_path, env={})


def test_a_task_that_only_the_views_import_is_served(tmp_path):
    (tmp_path / "settings.py").write_text(
        'ROOT_URLCONF = "urls"\nTASKS = {"default": {"BACKEND": "orbit_sdk.django.Backend"}}\n'
    )
    (tmp_path / "urls.py").write_text("import jobs\nurlpatterns = []\n")
    (tmp_path / "jobs.py").write_text(
        f"from {'django.tasks' if django.VERSION >= (6,) else 'django_tasks'} import task\n@task\ndef tidy(): ...\n"
    )
    program = "from orbit_sdk.django.worker import app; print(list(app.handlers))"

    output = manage("shell", "-c", program, "--settings", "settings", "--pythonpath", tmp_path, env={})
    assert "jobs.tidy" in output


def test_the_command_explains_what_is_wrong(tmp_path):
    env = {"ORBIT_CREDENTIALS_FILE": os.fspath(tmp_path / "missing.json")}

    assert "--capacity" in manage("orbit_worker", "--capacity", "0", env=env, status=2)
    assert 'ORBIT = {"URL"' in manage("orbit_worker", env=env, status=1)


def test_the_sdk_does_not_import_django():
    program = """if True:
        import sys
        from orbit.testing import Harness
        from orbit_sdk import App
        app = App()
        one = app.task(lambda: 1, name="one")
        with Harness(app):
            assert one.submit().result() == 1
        assert not {"django", "asgiref"} & sys.modules.keys()
    """

    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


class Shop:
    """Its credentials are only in the setting. Its first order is written while no worker runs."""

    def __init__(self, launch, url):
        self.url, node = url, launch.dev()
        self.client = launch.enter_context(Client(credentials_file=node.client_env["ORBIT_CREDENTIALS_FILE"]))
        found = {"URL": self.client.credentials.urls[0], "TOKEN": self.client.credentials.token}
        self.env = {**PROBE, "DATABASE_URL": url, "PROBE_ORBIT": json.dumps(found)}
        self.shell(
            "from django.core.management import call_command; call_command('migrate')",
            "Product.objects.create(sku='tea', name='Tea', cents=450, stock=1)",
            "import os; from django.test import Client; web = Client(headers={'host': 'localhost'})",
            "for email in ('first@example.com', 'sold-out@example.com'):",
            "    web.post('/orders', {'sku': 'tea', 'email': email})",
            "os._exit(0)",
        )
        command = [*MANAGE, "orbit_worker", "--capacity", "4", "--log-level", "info"]
        self.worker = launch.start(Process("worker", command, launch.folder("worker"), self.env))

    def shell(self, *lines):
        return manage("shell", "-c", "\n".join(lines), env=self.env)

    def run(self, handler):
        return self.client.submit(handler).result(30)

    def sessions(self):
        others = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id != CONNECTION_ID()"
        return {id for (id,) in query(self.url, others)}

    def drop_connections(self):
        for id in self.sessions():
            with suppress(OperationalError):  # It has just ended.
                query(self.url, f"KILL {id}")


@pytest.fixture(scope="module")
def shop(module_launch, mysql_server):
    with scratch_database(mysql_server) as url:
        shop = Shop(module_launch, url)
        shop.worker.wait_until(lambda: "To: first@example.com" in shop.worker.log, "send the first receipt")
        yield shop
        assert shop.worker.stop() == 0


def test_a_commit_outlasts_its_process_and_a_rollback_runs_nothing(shop):
    assert query(shop.url, "SELECT email, state FROM orders_order") == [("first@example.com", "PAID")]
    assert [task.state for task in shop.client.list_tasks(handler="charge")] == ["SUCCEEDED"]
    assert eventually(
        lambda: {each.name for each in shop.client.list_schedules()} == {"report_sales", "sync_all_stock"}
    )


def test_tasks_and_the_relay_go_on_after_idle_connections_are_dropped(shop):
    handlers = ["session", "async_session", "session_of_own_loop", "isolated_session"]
    before = set(map(shop.run, handlers))

    shop.drop_connections()

    assert before.isdisjoint(map(shop.run, handlers))
    shop.shell(
        "from orders import tasks",
        "order = Order.objects.create(email='second@example.com', product=Product.objects.get(), cents=1)",
        "tasks.charge.submit_on_commit(order.pk)",
        "tasks.welcome.enqueue('third@example.com')",
    )
    assert eventually(lambda: all(f"To: {name}@example.com" in shop.worker.log for name in ("second", "third")))


def test_a_row_waits_for_its_queue(shop):
    shop.shell("from probe.tasks import shout; shout.options(queue='later').submit_on_commit('tea')")
    eventually(lambda: query(shop.url, "SELECT 1 FROM orbit_outbox WHERE error LIKE 'NOT_FOUND%'"))

    shop.client.update_queue("later")

    assert eventually(lambda: list(shop.client.list_tasks(queue_id="later")))


def test_a_connection_that_drops_in_an_attempt_costs_only_that_one(shop):
    with pytest.raises(TaskReconciling):
        shop.run("drop_own_connection")

    sessions = [shop.run("session") for _ in range(10)]

    assert len(set(sessions)) <= 4  # They are kept, as CONN_MAX_AGE says.


def test_an_attempt_leaves_no_transaction_language_or_time_zone(shop):
    shop.run("leave_transaction_open")

    assert [shop.run("in_transaction") for _ in range(4)] == [False] * 4
    assert [shop.run("switch_locale") for _ in range(4)] == [["en-us", "UTC"]] * 4


def test_async_handlers_have_threads_and_connections_that_end_with_them(shop):
    sessions = {handle.result(40) for handle in [shop.client.submit("meet") for _ in range(3)]}

    assert len(sessions) == 3
    assert eventually(lambda: sessions.isdisjoint(shop.sessions()) and shop.run("pool_threads") == 0)
