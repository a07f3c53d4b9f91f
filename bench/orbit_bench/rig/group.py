"""MySQL Group Replication with one primary, among servers that `replication.replicable` made."""

from collections.abc import Sequence

from orbit_bench.rig.mysql import Mysqld, query
from orbit_bench.rig.process import LOOPBACK
from orbit_bench.rig.waiting import eventually

NAME = "0b170b17-0000-4000-8000-000000000001"


def hosts(members: Sequence[Mysqld]) -> str:
    return ",".join(f"{LOOPBACK}:{member.port}" for member in members)


def form(members: Sequence[Mysqld]) -> None:
    """The first becomes the primary, and the others copy its data."""
    for member in members:
        query(member.url, "INSTALL PLUGIN group_replication SONAME 'group_replication.so'")
        member.command.append("--super-read-only=ON")  # So that it takes no writes between a restart and rejoining.
        join(member, members, bootstrap=member is members[0])


def join(member: Mysqld, members: Sequence[Mysqld], bootstrap: bool = False) -> None:
    for statement in (
        f"SET GLOBAL group_replication_group_name='{NAME}', group_replication_communication_stack=MYSQL,"
        f" group_replication_local_address='{hosts([member])}', group_replication_group_seeds='{hosts(members)}',"
        " group_replication_member_expel_timeout=0, group_replication_unreachable_majority_timeout=5,"
        f" group_replication_bootstrap_group={bootstrap:d}",
        "START GROUP_REPLICATION USER='root'",
        "SET GLOBAL group_replication_bootstrap_group=OFF",
    ):
        query(member.url, statement)
    wait_until_online(member)


def wait_until_online(member: Mysqld) -> None:
    state = "SELECT member_state FROM performance_schema.replication_group_members WHERE member_id=@@server_uuid"
    eventually(lambda: query(member.url, state) == [("ONLINE",)], 180, what="a member to join the group")


def primary(members: Sequence[Mysqld]) -> Mysqld:
    def find() -> Mysqld | None:
        return next(
            (each for each in members if each.running and query(each.url, "SELECT @@read_only") == [(0,)]), None
        )

    return eventually(find, what="the group to elect a primary")


def switch_to(member: Mysqld) -> None:
    """Open transactions get a minute to end."""
    [(uuid,)] = query(member.url, "SELECT @@server_uuid")
    query(member.url, "SELECT group_replication_set_as_primary(%s, 60)", [uuid])
