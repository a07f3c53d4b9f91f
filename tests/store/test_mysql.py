"""What the store counts on in MySQL and in its driver."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest
import trustme
from pymysql.constants import CLIENT

from orbit.store.database import Database
from orbit.store.sql import StoreError, Transient
from orbit_bench.rig.mysql import Mysqld, create_database, query
from tests.support import run

PASSWORD = "pässwörd-€/@"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mysql")


@pytest.fixture(scope="module")
def server(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    identity = folder / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(identity)
    client = authority.issue_cert("client")
    client.cert_chain_pems[0].write_to_path(folder / "client.pem")
    client.private_key_pem.write_to_path(folder / "client.key")
    with Mysqld(folder, f"--ssl-cert={identity}", f"--ssl-key={identity}", f"--ssl-ca={folder}/ca.pem") as server:
        yield server


@pytest.fixture
def user(server):
    """Has a node's privileges, on a database of its own name with one table."""
    url = create_database(server.url)
    name = url.rpartition("/")[2]
    query(url, "CREATE TABLE counts (id INT PRIMARY KEY)")
    query(url, f"CREATE USER {name} IDENTIFIED WITH caching_sha2_password BY %s", [PASSWORD])
    query(url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON {name}.* TO {name}")
    return name


@pytest.fixture
def connect(server, user, runner):
    def connect(options="", port=server.port, host="127.0.0.1"):
        url = f"mysql://{user}:{quote(PASSWORD, safe='')}@{host}:{port}/{user}{options}"
        return closing(runner(Database(url).connect(read_only=False, timeout=30, idle_seconds=600)))

    return connect


@pytest.mark.parametrize("tls", [False, True])
def test_any_password_logs_in_before_and_after_the_server_has_cached_it(connect, folder, runner, tls):
    for _ in range(2):
        with connect(f"?ssl-ca={folder}/ca.pem" if tls else "") as connection:
            [(_, cipher)] = runner(connection.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'"))
            assert bool(cipher) == tls


def test_a_certificate_from_another_authority_is_refused_with_the_reason(connect, folder):
    with pytest.raises(StoreError, match=r"certificate.*ssl-ca"):
        connect(f"?ssl-ca={folder}/other-ca.pem")


def test_a_certificate_that_does_not_name_the_host_needs_a_mode_that_allows_it(connect, folder, runner):
    with pytest.raises(StoreError, match="ssl-mode=VERIFY_CA"):
        connect(f"?ssl-ca={folder}/ca.pem", host="localhost")
    with pytest.raises(StoreError, match="certificate was refused"):
        connect(f"?ssl-ca={folder}/other-ca.pem&ssl-mode=VERIFY_CA", host="localhost")
    for options in (f"?ssl-ca={folder}/ca.pem&ssl-mode=VERIFY_CA", "?ssl-mode=required"):
        with connect(options, host="localhost") as connection:
            assert runner(connection.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'"))[0][1]


def test_a_user_that_needs_a_client_certificate_logs_in_with_one(connect, folder, server, user, runner):
    query(server.url, f"ALTER USER {user} REQUIRE X509")
    trust = f"?ssl-ca={folder}/ca.pem"

    with pytest.raises(StoreError, match="TLS options"):
        connect(trust)
    with pytest.raises(StoreError, match="cannot load ssl-cert"):
        connect(f"{trust}&ssl-cert={folder}/client.pem")
    with connect(f"{trust}&ssl-cert={folder}/client.pem&ssl-key={folder}/client.key") as connection:
        assert runner(connection.query("SELECT 1"))


def test_the_outbox_uses_tls_unasked_where_the_server_offers_it(server):
    url = create_database(server.url)
    query(url, "CREATE USER shop REQUIRE SSL")
    query(url, "GRANT CREATE ON *.* TO shop")

    assert run("orbit", "outbox", "install", "--database", url.replace("root@", "shop@")).returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("ssl-mode=VERIFY_CA", "add ssl-ca"),
        ("ssl-cert=client.pem", "add ssl-ca"),
        ("ssl-mode=VERIFY_CA&ssl-ca=system", "anyone's certificate"),
        ("ssl-mode=REQUIRED&ssl-ca=ca.pem", "would ignore"),
        ("ssl-mode=PREFERRED", "unknown ssl-mode"),
        ("ssl-ca=ca.pem&ssl-key=client.key", "add ssl-cert"),
        ("ssl-ca=ca.pem&ssl-ca=system", "repeated"),
    ],
)
def test_tls_options_that_would_check_less_than_they_seem_to_are_refused(options, message):
    with pytest.raises(StoreError, match=message):
        Database(f"mysql://user@127.0.0.1/orbit?{options}")


@pytest.mark.parametrize("options", ["?ssl-ca=", "?ssl-ca", "?ssl"])
def test_an_unfinished_tls_option_does_not_connect_in_the_clear(connect, options):
    with pytest.raises(StoreError, match=r"ssl-ca=FILE\|system"):
        connect(options)


def test_nothing_is_sent_to_a_server_that_lacks_the_tls_asked_for(connect):
    abilities = struct.pack("<HBHHB", CLIENT.CAPABILITIES & 0xFFFF, 45, 0, CLIENT.CAPABILITIES >> 16, 21)
    greeting = b"\x0a8.4.0\0\1\0\0\0saltsalt\0" + abilities + bytes(10) + b"saltsaltsalt\0caching_sha2_password\0"

    def greet(listener):
        with listener.accept()[0] as peer:
            peer.settimeout(30)
            peer.sendall(struct.pack("<I", len(greeting)) + greeting)
            return peer.recv(1000)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        received = pool.submit(greet, listener)
        with pytest.raises(StoreError, match="does not offer"):
            connect("?ssl-ca=system", listener.getsockname()[1])
        assert received.result() == b""


def test_the_first_error_stops_a_packet_and_rolls_it_back(connect, runner):
    with connect() as connection:
        with pytest.raises(StoreError, match="Duplicate"):
            runner(connection.execute("BEGIN", *(f"INSERT INTO counts VALUES ({id})" for id in (1, 1, 2)), "COMMIT"))
        assert not runner(connection.query("SELECT id FROM counts"))


def test_a_query_that_the_server_timed_out_may_be_tried_again(connect, runner):
    with connect() as connection:
        runner(connection.execute("INSERT INTO counts VALUES (1), (2)", "SET max_execution_time=10"))
        with pytest.raises(Transient, match="execution time"):
            runner(connection.query("SELECT id FROM counts WHERE SLEEP(10)"))


def test_a_user_at_its_connection_limit_may_try_again(connect, server, user):
    query(server.url, f"ALTER USER {user} WITH MAX_USER_CONNECTIONS 1")
    with connect(), pytest.raises(Transient, match="max_user_connections"):
        connect()


def test_a_binary_log_of_statements_is_refused_with_the_fix(connect, server, runner):
    query(server.url, "SET GLOBAL binlog_format=MIXED")
    with connect() as connection:
        assert runner(connection.concerns()) == []
        runner(connection.execute("INSERT INTO counts VALUES (1)"))
    query(server.url, "SET GLOBAL binlog_format=STATEMENT")
    with connect() as connection:
        query(server.url, "SET GLOBAL binlog_format=ROW")  # A session keeps the format that it began with.
        with pytest.raises(StoreError, match="set it to ROW"):
            runner(connection.concerns())
        with pytest.raises(Transient, match="impossible to write to binary log"):
            runner(connection.execute("INSERT INTO counts VALUES (2)"))
