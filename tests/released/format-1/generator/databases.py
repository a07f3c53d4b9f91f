"""Does the same work on SQLite and on MySQL, crashes the node, and saves each database and what the API shows of it."""

import asyncio
import gzip
import json
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from random import Random
from urllib.parse import urlencode

from tests.pulse.story import sql
from work import Work

from orbit.store import tables
from orbit.store.sql import row
from orbit.testing.engine import Engine
from orbit_bench.rig.mysql import Mysqld, create_database, query

START = datetime(2026, 1, 5, 0, 30, tzinfo=UTC)
DOWNTIME = timedelta(seconds=10)


def dump_sqlite(url):
    """The file, with its write-ahead log folded in."""
    path = Path(url.removeprefix("sqlite:///"))
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path.read_bytes()


def dump_mysql(url):
    """One statement a line."""
    statements = []
    for (name,) in query(url, "SHOW TABLES"):
        statements.append(query(url, f"SHOW CREATE TABLE {name}")[0][1].replace("\n", ""))
        if rows := query(url, f"SELECT * FROM {name}"):
            statements.append(f"INSERT INTO {name} VALUES {','.join(map(row, rows))}")
    return "".join(f"{statement};\n" for statement in statements).encode()


def observe(engine, work):
    """Replies by path, without what depends on the moment of the restart."""
    shown = {}

    def get(path, **fields):
        target = f"{path}?{urlencode(fields)}" if fields else path
        reply = shown[target] = engine.get(target)
        return reply

    def listed(path, **fields):
        page = get(path, limit=100, **fields)
        assert page.pop("next_cursor") is None, path
        return page["items"]

    moving = {work.workflows[name] for name in work.lettered}
    for state in ("QUEUED", "RUNNING", "RECONCILING", "SUCCEEDED", "FAILED", "CANCELLED"):
        for task in listed("/v1/tasks", state=state):
            if task["source"]["id"] not in moving:
                get(f"/v1/tasks/{task['id']}")
                listed(f"/v1/tasks/{task['id']}/attempts")
            keep_only(task, "id")
    for instance in listed("/v1/workflows"):
        path = f"/v1/workflows/{instance['id']}"
        if instance["id"] not in moving:
            get(path)
            listed(f"{path}/signals")
            for event in listed(f"{path}/events"):
                get(f"{path}/events/{event['id']}")
            for step in listed(f"{path}/steps"):
                if step["kind"] == "MAP":
                    listed(f"{path}/items", step=step["name"])
        keep_only(instance, "id")
    for each in listed("/v1/workflow-definitions"):
        get(f"/v1/workflow-definitions/{each['name']}", version=each["version"])
    for each in listed("/v1/schedules"):
        listed(f"/v1/schedules/{each['name']}/ticks")
    for each in listed("/v1/subscriptions"):
        listed(f"/v1/subscriptions/{each['name']}/gaps")
    for queue in listed("/v1/queues"):
        del queue["priorities"]
        keep_only(queue["counts"], "ready", "delayed", "running", "reconciling")
    del listed("/v1/tokens")[0]  # The engine's own
    listed("/v1/audit")
    listed("/v1/quarantine")
    get("/v1/namespace")
    return shown


def keep_only(view, *names):
    for name in view.keys() - names:
        del view[name]


def fill(url, dump, runner):
    with Engine(url, start=START, entropy=Random(1).randbytes, runner=runner) as engine:
        work = Work(engine)
        work.do()
        for name in ("retry_in_journal", "bulk_retry_in_journal", "submitted_in_journal"):
            assert not sql(engine, f"SELECT 1 FROM orbit_tasks WHERE id = X'{work.tasks[name]}'"), name
        empty = {name for name in tables.ALL if not sql(engine, f"SELECT 1 FROM {name}")}
        assert empty == {"orbit_remains"}, empty
        manifest = work.manifest() | {"times": {"restart": (engine.now + DOWNTIME).isoformat()}}
    saved = dump(url)
    restart = datetime.fromisoformat(manifest["times"]["restart"])
    with Engine(url, start=restart, entropy=Random(2).randbytes, runner=runner) as engine:
        return saved, manifest, observe(engine, work)


def write(fixtures):
    """Gives the manifest."""
    compress = partial(gzip.compress, mtime=0)
    with tempfile.TemporaryDirectory() as folder, Mysqld(Path(folder)) as server, asyncio.Runner() as runner:
        run = runner.get_loop().run_until_complete
        sqlite, manifest, shown = fill(f"sqlite:///{folder}/orbit.db", dump_sqlite, run)
        mysql, *on_mysql = fill(create_database(server.url), dump_mysql, run)
    assert on_mysql == [manifest, shown]
    (fixtures / "sqlite.db.gz").write_bytes(compress(sqlite))
    (fixtures / "mysql.sql.gz").write_bytes(compress(mysql))
    (fixtures / "shown.json.gz").write_bytes(compress(json.dumps(shown, indent=1).encode()))
    return manifest
