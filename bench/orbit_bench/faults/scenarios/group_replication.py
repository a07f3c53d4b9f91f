"""A scenario on three MySQL servers that elect their own primary."""

import time
from concurrent.futures import ThreadPoolExecutor

from orbit_bench.faults.cluster import NAME
from orbit_bench.faults.run import TAKEOVER_SECONDS, Run
from orbit_bench.rig import group
from orbit_bench.rig.mysql import Mysqld, connect, query

SLOW_SWITCH_SECONDS = 4
# The group itself waits 5 s before it suspects a member.
ELECTION_SECONDS = 5 + TAKEOVER_SECONDS


def group_replication(run: Run) -> None:
    """In a group of three, switch the primary, SIGKILL the new one, and let that rejoin."""
    cluster = run.cluster
    members = [cluster.mysql, cluster.new_mysql(), cluster.new_mysql()]
    with run.fault("group formed"):
        group.form(members)
        for node in cluster.nodes:
            node.command[node.command.index("--database") + 1] = f"mysql://{NAME}@{group.hosts(members)}/{NAME}"
            node.stop()
            node.start()
    with run.fault("primary switched", SLOW_SWITCH_SECONDS + TAKEOVER_SECONDS):
        _switch_slowly(members[0], members[1])
        cluster.mysql = members[1]
    with run.fault("primary killed", ELECTION_SECONDS):
        members[1].kill()
        cluster.mysql = group.primary(members)
    with run.fault("member rejoined", TAKEOVER_SECONDS):
        group.join(members[1].start(), members)


def _switch_slowly(old: Mysqld, new: Mysqld) -> None:
    """A switch waits for open transactions, and meanwhile refuses new ones with an error of its own."""
    query(old.url, "CREATE DATABASE rival")
    query(old.url, "CREATE TABLE rival.work (id INT PRIMARY KEY)")
    with ThreadPoolExecutor(1) as pool, connect(old.url) as rival, rival.cursor() as cursor:
        rival.begin()
        cursor.execute("INSERT INTO rival.work VALUES (1)")
        switched = pool.submit(group.switch_to, new)
        time.sleep(SLOW_SWITCH_SECONDS)
        rival.commit()
        switched.result()
