"""A database URL with several hosts follows the writable one, in nodes and in the relay."""

import socket

import pytest

from orbit.store.database import Database
from orbit.store.mysql_url import MySqlUrl
from orbit.store.sql import StoreError
from orbit_bench.rig import replication
from orbit_bench.rig.group import hosts
from orbit_bench.rig.mysql import connect, create_database
from orbit_bench.rig.process import script
from orbit_sdk import outbox
from tests.support import Mysqld, Process, eventually, free_port, query, run


def test_hosts_may_be_names_or_addresses_with_or_without_ports():
    url = MySqlUrl.parse("mysql://u:p,[%40@[::1]:3307,db,[::1],127.0.0.1:1,db:3306/orbit")

    assert list(map(str, url.hosts)) == ["[::1]:3307", "db:3306", "[::1]:3306", "127.0.0.1:1"]
    assert (url.user, url.password) == ("u", b"p,[@")
    assert MySqlUrl.parse("mysql://u@db/orbit?ssl-ca=/run/orbit@1/ca.pem").tls.authority == "/run/orbit@1/ca.pem"


@pytest.mark.parametrize("password", ["12/secret", "12/s?ecret", "p@ss/secret", "p@ss/s#ecret"])
def test_no_part_of_an_unencoded_password_is_taken_for_a_host_or_shown(password):
    with pytest.raises(StoreError, match="percent-encoded") as refusal:
        Database(f"mysql://user:{password}@127.0.0.1:1,127.0.0.1:2/orbit")

    assert "ecret" not in str(refusal.value)


def test_a_host_that_is_down_is_named_with_the_reason():
    down = f"127.0.0.1:{free_port()}"

    refused = run("orbit-admin", "status", "--database", f"mysql://root@{down}/orbit")

    assert f"cannot connect to MySQL at {down}: Connection refused" in refused.stderr


def test_the_outbox_is_not_counted_on_a_replica_while_the_primary_is_down(cluster):
    url = create_database(cluster.mysql.url)
    query(url, outbox.SCHEMA)
    query(url, "SET GLOBAL read_only=ON")
    try:
        alone = run("orbit", "outbox", "status", "--database", url)
        listed = run("orbit", "outbox", "status", "--database", url.replace("@", f"@127.0.0.1:{free_port()},"))
    finally:
        query(url, "SET GLOBAL read_only=OFF")

    assert alone.returncode == 0
    assert (listed.returncode, listed.stdout) == (1, "")
    assert "no host is writable" in listed.stderr


def test_a_host_that_is_down_is_passed_over(mysql_url):
    down = f"127.0.0.1:{free_port()}"

    assert run("orbit-admin", "migrate", "--database", mysql_url.replace("@", f"@{down},")).returncode == 0
    assert query(mysql_url, "SELECT version FROM orbit_versions")


@pytest.mark.soak
def test_a_node_and_the_relay_follow_the_primary_past_a_silent_host(launch):
    old, new = (launch.start(replication.replicable(launch.folder("mysql"))) for _ in range(2))
    query(old.url, "CREATE DATABASE orbit")
    query(f"{old.url}/orbit", outbox.SCHEMA)
    silent = launch.enter_context(socket.create_server(("127.0.0.1", 0)))
    url = f"mysql://root@127.0.0.1:{silent.getsockname()[1]},{hosts([new, old])}/orbit"

    assert "are each writable" in run("orbit-admin", "status", "--database", url.replace("/orbit", "/sys")).stderr
    replication.follow(new, old)
    node = launch.serve(url)
    command = [script("orbit"), "relay", "--database", url, "--poll", "10ms"]
    relay = launch.start(Process("relay", command, launch.folder("relay"), node.client_env))
    node.api.post("/v1/tasks", {"handler": "before"})
    eventually(lambda: f"Reading from {hosts([old])}" in relay.log)

    query(old.url, "SET GLOBAL super_read_only=ON")
    eventually(lambda: "has turned read-only" in relay.log)
    replication.catch_up(new, old)
    replication.promote(new)
    with connect(f"{new.url}/orbit") as connection:
        outbox.submit(connection.cursor(), "after")

    eventually(lambda: [task["handler"] for task in node.api.get("/v1/tasks")["items"]] == ["after", "before"])
    assert relay.stop() == 0
    assert "Traceback" not in relay.log + node.log


@pytest.mark.soak
def test_a_server_whose_storage_is_read_only_is_not_taken_for_the_primary(launch):
    reader, primary = (launch.start(Mysqld(launch.folder("mysql"))) for _ in range(2))
    for server in (reader, primary):
        query(server.url, "CREATE DATABASE orbit")
    query(f"{reader.url}/orbit", outbox.SCHEMA)
    reader.stop()
    reader.command.append("--innodb-read-only=ON")
    reader.start()

    assert "MySQL is read-only" in run("orbit-admin", "migrate", "--database", f"{reader.url}/orbit").stderr
    assert run("orbit", "outbox", "status", "--database", f"{reader.url}/orbit").returncode == 0
    assert run("orbit-admin", "migrate", "--database", f"mysql://root@{hosts([reader, primary])}/orbit").returncode == 0
    assert query(primary.url, "SELECT version FROM orbit.orbit_versions")
