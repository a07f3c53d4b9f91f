"""MySQL replicas, and backups of one database."""

from pathlib import Path
from typing import Any

from orbit_bench.rig.mysql import Mysqld, connect, query
from orbit_bench.rig.process import LOOPBACK, free_port
from orbit_bench.rig.waiting import eventually

Backup = dict[str, list[tuple[Any, ...]]]

CATCH_UP_SECONDS = 50


def replicable(folder: Path) -> Mysqld:
    """A server that can be either end of semi-synchronous replication, or a member of a group."""
    port = free_port()
    plugins = "--plugin-load=semisync_source.so;semisync_replica.so"
    identity = f"--server-id={port}", f"--report-host={LOOPBACK}"
    return Mysqld(folder, *identity, "--gtid-mode=ON", "--enforce-gtid-consistency=ON", plugins, port=port)


def follow(replica: Mysqld, primary: Mysqld) -> None:
    """Returns once the primary acknowledges no commit that the replica has not received."""
    for statement in (
        _fsync(False),  # Only while it replays the past
        "SET GLOBAL super_read_only=ON, GLOBAL rpl_semi_sync_replica_enabled=ON",
        f"CHANGE REPLICATION SOURCE TO SOURCE_HOST='{LOOPBACK}', SOURCE_PORT={primary.port}, SOURCE_USER='root',"
        " SOURCE_AUTO_POSITION=1",
        "START REPLICA",
    ):
        query(replica.url, statement)
    catch_up(replica, primary)
    query(replica.url, _fsync(True))
    query(primary.url, "SET GLOBAL rpl_semi_sync_source_timeout=4294967295, GLOBAL rpl_semi_sync_source_enabled=ON")
    clients = "SHOW STATUS LIKE 'Rpl_semi_sync_source_clients'"
    eventually(lambda: query(primary.url, clients)[0][1] == "1", what="the replica to acknowledge commits")


def catch_up(replica: Mysqld, primary: Mysqld) -> None:
    _apply(replica, query(primary.url, "SELECT @@gtid_executed")[0][0])


def promote(replica: Mysqld) -> None:
    """Applies all that the replica has received, and makes it writable."""
    query(replica.url, "STOP REPLICA IO_THREAD")
    with connect(replica.url) as connection, connection.cursor() as cursor:
        cursor.execute("SHOW REPLICA STATUS")
        status = dict(zip([column[0] for column in cursor.description], cursor.fetchone(), strict=True))
    _apply(replica, status["Retrieved_Gtid_Set"])
    for statement in ("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only=OFF"):
        query(replica.url, statement)


def back_up(url: str) -> Backup:
    """Every table at one moment, as `mysqldump --single-transaction` reads them."""
    backup: Backup = {}
    with connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        cursor.execute("SHOW TABLES")
        for (table,) in cursor.fetchall():
            cursor.execute(f"SELECT * FROM {table}")
            backup[table] = list(cursor.fetchall())
    return backup


def restore(url: str, backup: Backup) -> None:
    """Drops and makes each table, as loading a dump does."""
    with connect(url) as connection, connection.cursor() as cursor:
        for table, rows in backup.items():
            cursor.execute(f"SHOW CREATE TABLE {table}")
            definition = cursor.fetchall()[0][1]
            cursor.execute(f"DROP TABLE {table}")
            cursor.execute(definition)
            if rows:
                cursor.executemany(f"INSERT INTO {table} VALUES ({','.join(['%s'] * len(rows[0]))})", rows)
        connection.commit()


def _fsync(on: bool) -> str:
    return f"SET GLOBAL sync_binlog={on:d}, GLOBAL innodb_flush_log_at_trx_commit={on:d}"


def _apply(replica: Mysqld, transactions: str) -> None:
    if query(replica.url, "SELECT WAIT_FOR_EXECUTED_GTID_SET(%s, %s)", [transactions, CATCH_UP_SECONDS])[0][0]:
        raise TimeoutError(f"the replica did not catch up:\n{replica.log[-2000:]}")
