"""The rig must break things exactly as it says, or the fault tests prove nothing."""

import socket

import pymysql
import pytest

from orbit_bench.rig.mysql import connect
from tests.support import Mysqld, Proxy, eventually, query


@pytest.fixture
def proxy(mysql_url):
    query(mysql_url, "CREATE TABLE notes (id INT PRIMARY KEY)")
    with Proxy.to(mysql_url) as proxy:
        yield proxy


def test_a_cut_after_a_statement_loses_only_its_reply(proxy, mysql_url):
    was_cut = proxy.cut_after(b"INSERT")
    with pytest.raises(pymysql.OperationalError):
        query(proxy.route(mysql_url), "INSERT INTO notes VALUES (1)")
    assert was_cut.wait(30)
    assert eventually(lambda: query(proxy.route(mysql_url), "SELECT id FROM notes")) == [(1,)]


def test_a_cut_before_a_statement_loses_the_statement_once(proxy, mysql_url):
    was_cut = proxy.cut_before(b"INSERT")
    with pytest.raises(pymysql.OperationalError):
        query(proxy.route(mysql_url), "INSERT INTO notes VALUES (1)")
    assert was_cut.wait(30)
    query(proxy.route(mysql_url), "INSERT INTO notes VALUES (2)")
    assert query(mysql_url, "SELECT id FROM notes") == [(2,)]


def test_a_refusing_proxy_drops_old_and_new_connections_until_restored(proxy, mysql_url):
    with connect(proxy.route(mysql_url)) as old:
        proxy.cut(refuse=True)
        with pytest.raises(pymysql.OperationalError):
            old.query("SELECT 1")
    with pytest.raises(pymysql.OperationalError):
        connect(proxy.route(mysql_url))
    proxy.restore()
    assert query(proxy.route(mysql_url), "SELECT 1") == [(1,)]


def test_a_silent_proxy_holds_traffic_back_until_restored(proxy):
    proxy.silence()
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=0.2) as client:
        with pytest.raises(TimeoutError):
            client.recv(100)
        proxy.restore()
        client.settimeout(30)
        assert b"8.4" in client.recv(100)


def test_a_private_server_keeps_its_commits_through_a_kill(launch, tmp_path):
    server = launch.start(Mysqld(tmp_path, "--server-id=7"))
    query(server.url, "CREATE DATABASE kept")
    server.restart()
    assert query(f"{server.url}/kept", "SELECT @@server_id, @@log_bin") == [(7, 1)]
