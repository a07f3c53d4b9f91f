"""The commands and settings of the production guide, run as written."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from orbit_bench.rig import group, replication
from orbit_bench.rig.mysql import client_programs
from tests.support import Mysqld, Node, eventually, free_port, query, run

GUIDE = Path(__file__).parents[2] / "docs/how-to/production.md"
PASSWORDS = {"orbit_backup": "choose-a-third", "orbit_admin": "choose-another", "root": ""}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE.read_text(), re.DOTALL)


def test_the_users_of_the_guide_can_migrate_and_serve(cluster, launch, tmp_path):
    script = blocks("sql")[0]
    for statement in re.sub(r"\borbit\b", "guide", script).splitlines():  # The cluster has a database of that name.
        query(cluster.mysql.url, statement)
    server, credentials = f"127.0.0.1:{cluster.mysql.port}/guide", tmp_path / "shop.json"
    as_admin = {"ORBIT_DATABASE_URL": f"mysql://orbit_admin:choose-another@{server}"}

    assert run("orbit-admin", "migrate", env=as_admin).returncode == 0
    assert run("orbit-admin", "bootstrap", "--namespace", "shop", "--output", credentials, env=as_admin).returncode == 0
    node = launch.start(Node.serve(tmp_path, f"mysql://orbit_node:choose-one@{server}", beside=credentials))
    task = node.api.post("/v1/tasks", {"handler": "print"})
    assert node.api.get("/v1/tasks")["items"] == [task]


@pytest.mark.soak
def test_a_backup_and_the_binary_logs_restore_the_primary_and_its_replica(launch, tmp_path):
    primary, replica = (launch.start(replication.replicable(launch.folder("mysql"))) for _ in range(2))
    for statement in "".join(blocks("sql")).splitlines():
        query(primary.url, statement)
    dump, load, replay = (block for block in blocks("sh") if block.startswith("mysql"))

    def shell(command):
        [user] = re.findall(r"-u (\w+) -p", command)
        command = command.replace("-h db.internal", f"-h 127.0.0.1 -P {primary.port}")
        command = re.sub(r" -p\b", f" --password={PASSWORDS[user]}", command)
        command = re.sub(r"\bmysql(dump|binlog)? ", r"\g<0>--no-defaults ", command)
        path = f"{client_programs()}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=tmp_path, env={"PATH": path}, check=True)

    def contents():
        replication.catch_up(replica, primary)
        found, copied = (replication.back_up(f"{server.url}/orbit") for server in (primary, replica))
        assert found == copied
        return found

    database = f"mysql://orbit_admin:choose-another@127.0.0.1:{primary.port}/orbit"
    link = launch.proxy(database)
    node = launch.serve(link.route(database))
    replication.follow(replica, primary)
    before = node.api.post("/v1/tasks", {"handler": "print", "input": "\\'\0é"})
    shell(dump)
    after = node.api.post("/v1/tasks", {"handler": "print"})
    link.cut(refuse=True)
    eventually(lambda: not node.is_ready())
    complete = contents()
    logs = [Path(shutil.copy(log, tmp_path)).name for log in sorted(primary.data.glob("binlog.0*"))]

    shell(load)
    assert contents() != complete
    [(first, position)] = re.findall(r"LOG_FILE='(.+)', SOURCE_LOG_POS=(\d+)", (tmp_path / "orbit.sql").read_text())
    shell(replay.replace("1234 binlog.000042 binlog.000043", " ".join([position, *logs[logs.index(first) :]])))
    assert contents() == complete

    link.restore()
    assert eventually(lambda: node.api.get("/v1/tasks"))["items"] == [after, before]


@pytest.mark.soak
def test_the_settings_for_group_replication_make_a_group_that_a_killed_primary_rejoins(launch):
    [settings] = (block for block in blocks("ini") if "group_replication" in block)
    ports = [free_port() for _ in range(3)]

    def start(number, port):
        text = settings.replace("server_id = 1", f"server_id = {number}").replace("host = db-1", "host = 127.0.0.1")
        text = text.replace("address = db-1", f"address = db-{number}")
        text = re.sub(r"db-(\d):3306", lambda host: f"127.0.0.1:{ports[int(host[1]) - 1]}", text)
        options = [f"--{name}={value}" for name, value in re.findall(r"^(\w+) = (\S+)", text, re.MULTILINE)]
        member = launch.start(
            Mysqld(launch.folder("mysql"), *options, "--group_replication_start_on_boot=OFF", port=port)
        )
        member.command.pop()
        for statement in (
            "CHANGE REPLICATION SOURCE TO SOURCE_USER='root' FOR CHANNEL 'group_replication_recovery'",
            f"SET GLOBAL group_replication_bootstrap_group={number == 1:d}",
            "START GROUP_REPLICATION",
            "SET GLOBAL group_replication_bootstrap_group=OFF",
        ):
            query(member.url, statement)
        group.wait_until_online(member)
        return member

    members = [start(number, port) for number, port in enumerate(ports, 1)]
    query(members[0].url, "CREATE DATABASE orbit")
    node = launch.serve(f"mysql://root@{group.hosts(members)}/orbit")
    task = node.api.post("/v1/tasks", {"handler": "print"})

    members[0].kill()
    assert eventually(lambda: node.api.get("/v1/tasks"))["items"] == [task]
    group.wait_until_online(members[0].start())
    assert eventually(lambda: node.api.post("/v1/tasks", {"handler": "print"}))
