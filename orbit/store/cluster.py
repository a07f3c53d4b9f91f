"""The rows through which nodes agree on who owns each namespace. Leases give progress, and fences give safety.

Leases. Each node has a row whose expiry it moves forward with every heartbeat, by the database's clock. A namespace may
be claimed when it has no owner, or its owner's lease has run out. The node counts its own lease from the moment that it
sent the heartbeat, so it stops renewing workers' leases before any other node can believe it dead.

Slow commits. A heartbeat is a commit too, so it measures how long commits take. The node then asks for a lease that is
long enough for that, and it is as much more patient with other nodes' leases, since their heartbeats are just as slow.

Fences. A node can freeze, and wake up believing that it still owns a namespace. So a claim raises the namespace's epoch
and stores a random token, and every batch commits only if the row still has that epoch and token, and follows the
last batch. An old owner's batch fails. A batch that is sent twice, because its reply was lost, commits once. A batch
number that has gone backwards means that the database has lost commits, and the namespace is halted for an operator.

A worker's lease is another thing, which is never stored: see `orbit.actors.workers.session`.
"""

from collections.abc import Mapping

from msgspec import Struct

from orbit.store.sql import Connection, Disconnected, StoreError, literal, row

FORGET_NODES_AFTER = 3600_000_000
LONGEST_COMMIT = 6_000_000
# A heartbeat waits for one commit and is one. The lease must cover two heartbeats, and leave time for work between.
COMMITS_PER_LEASE = 10
COMMITS_OF_PATIENCE = 4
# Most batches leave their namespace's row as it is, as `orbit.store.journal` explains. Each ends with its clock.
CLOCK_BYTES = 8
_LATER = "FROM orbit_journal j WHERE j.namespace=orbit_namespaces.id AND j.batch>orbit_namespaces.batch"
LAST_BATCH = f"(orbit_namespaces.batch + (SELECT COUNT(*) {_LATER}))"


class Member(Struct, frozen=True):
    """A running node."""

    id: str
    address: str
    lease: int


class Fence(Struct, frozen=True):
    """One claim on a namespace. A batch commits only while the namespace's row still shows it."""

    namespace: int
    epoch: int
    token: str

    def matches(self) -> str:
        return f"id={self.namespace} AND epoch={self.epoch} AND owner_token={literal(self.token)}"


class Claim(Struct, frozen=True):
    """`overlap` is for how long the last owner may still believe that it owns the namespace."""

    fence: Fence
    batch: int
    clock: int
    overlap: int


class Placement(Struct, frozen=True):
    id: int
    name: str
    node: str | None
    epoch: int
    batch: int
    halted: str | None


class ClusterView(Struct, frozen=True):
    """What a heartbeat found."""

    time: int
    nodes: dict[str, str]
    namespaces: list[Placement]
    next_lapse: int  # How long the shortest lease of a node still has to run
    lease: int  # That this node now has
    beat_at: int
    commit_time: int  # Of the heartbeat, with one round trip
    round_trip: int
    elapsed: int  # From its first statement to `time`


class Fenced(StoreError):
    """Someone else owns the namespace, or it is halted."""


async def live_nodes(connection: Connection, lease: str = "lease") -> dict[str, str]:
    """Addresses by node id. ABS lets a dead node's lease end even if the database's time jumps back."""
    rows = await connection.query(
        f"SELECT id, address FROM orbit_nodes WHERE ABS({connection.dialect.now} - beat_at) < {lease} ORDER BY id"
    )
    return {node.decode(): address.decode() for node, address in rows}


async def placements(connection: Connection) -> list[Placement]:
    rows = await connection.query(
        f"SELECT id, name, node, epoch, {LAST_BATCH}, halted FROM orbit_namespaces ORDER BY id"
    )
    return [
        Placement(number, name.decode(), node and node.decode(), epoch, batch, halted and halted.decode())
        for number, name, node, epoch, batch, halted in rows
    ]


async def heartbeat(
    connection: Connection, member: Member, seen: Mapping[int, int], commit_time: int = 0, last_beat_at: int = 0
) -> ClusterView:
    """Renews the node's lease. Halts any namespace whose batch number is below the one `seen` earlier."""
    dialect, lease = connection.dialect, lease_for(member, commit_time)
    began, ended = beat_at, _ = await _renew(connection, member, lease, last_beat_at)
    if lease_for(member, ended - began) > 2 * lease:  # Commits have just turned slow, and that lease may be over.
        lease = lease_for(member, ended - began)
        beat_at, ended = await _renew(connection, member, lease, beat_at)
    commit_time = min(max(0, ended - beat_at), LONGEST_COMMIT)
    found = await placements(connection)
    if behind := [place for place in found if place.batch < seen.get(place.id, 0) and not place.halted]:
        for place in behind:
            await halt(connection, place.id, seen[place.id], place.batch)
        found = await placements(connection)
    patience = COMMITS_OF_PATIENCE * commit_time
    ends = f"beat_at + lease + {patience}"
    soonest = f"SELECT MIN({ends}) FROM orbit_nodes WHERE {ends} > {dialect.now}"
    [(time, primary, lapse)] = await connection.query(f"SELECT {dialect.now}, {dialect.is_primary}, ({soonest})")
    if not primary:
        raise Disconnected("the database has turned read-only")
    # A dead node at this address must not seem alive for the rest of a long lease.
    own = f"CASE WHEN address={literal(member.address)} THEN {member.lease} ELSE lease END"
    nodes = await live_nodes(connection, f"{own} + {patience}")
    next_lapse, round_trip = lapse - time if lapse else lease, (time - ended) // 2
    return ClusterView(time, nodes, found, next_lapse, lease, beat_at, commit_time, round_trip, time - began)


def lease_for(member: Member, commit_time: int) -> int:
    return max(member.lease, COMMITS_PER_LEASE * min(commit_time, LONGEST_COMMIT))


async def _renew(connection: Connection, member: Member, lease: int, last_beat_at: int) -> tuple[int, int]:
    """Gives the times before and after. One that arrives late must not shorten a lease that the node counts on."""
    dialect, own = connection.dialect, f"WHERE id={literal(member.id)}"
    left = f"beat_at + lease - {dialect.now}"
    await connection.execute(
        dialect.begin,
        f"INSERT INTO orbit_nodes VALUES ({literal(member.id)}, {literal(member.address)}, {dialect.now},"
        f" {lease}){dialect.overwrite(['address'], 'id')}",
        f"UPDATE orbit_nodes SET lease=CASE WHEN beat_at<>{last_beat_at} AND {left} BETWEEN {lease} AND lease"
        f" THEN {left} ELSE {lease} END, beat_at={dialect.now} {own}",
        "COMMIT",
    )
    rows = await connection.query(f"SELECT beat_at, {dialect.now} FROM orbit_nodes {own}")
    if not rows:
        raise Disconnected("the database has lost this node's heartbeat")
    return rows[0][0], rows[0][1]


async def is_current(connection: Connection, fence: Fence) -> bool:
    return bool(await connection.query(f"SELECT id FROM orbit_namespaces WHERE {fence.matches()} AND halted IS NULL"))


async def claim(connection: Connection, member: Member, namespace: int, token: str, seen: int) -> Claim:
    """Raises the epoch under the row lock, if the last owner is this node, is gone, or has let its lease run out."""
    dialect = connection.dialect
    await connection.execute(dialect.begin)
    rows = await connection.query(
        f"SELECT node, epoch, batch, clock, halted FROM orbit_namespaces WHERE id={namespace}{dialect.lock_rows}"
    )
    node, epoch, batch, clock, halted = rows[0] if rows else (None, 0, 0, 0, b"the namespace does not exist")
    later = await connection.query(
        f"SELECT batch, SUBSTR(body, -{CLOCK_BYTES}) FROM orbit_journal WHERE namespace={namespace} AND batch>{batch}"
    )
    if later:  # If one among them is missing, the last one shows that commits were lost.
        newest, its_clock = max(later)
        batch, clock, seen = batch + len(later), int.from_bytes(its_clock), max(seen, newest)
    overlap = 0
    if node is not None and node.decode() != member.id:
        # The lock makes the owner's next heartbeat wait, and then see this claim.
        for address, lease, age in await connection.query(
            f"SELECT address, lease, ABS({dialect.now} - beat_at) FROM orbit_nodes"
            f" WHERE id={literal(node)}{dialect.lock_rows}"
        ):
            overlap = lease
            if age < lease and address.decode() != member.address:  # A node at this address has died.
                halted = b"another node owns the namespace"
    if halted or batch < seen:
        await connection.execute("ROLLBACK")
        if not halted:
            await halt(connection, namespace, seen, batch)
        raise Fenced(halted.decode() if halted else "the database lost commits")
    await connection.execute(
        f"UPDATE orbit_namespaces SET node={literal(member.id)}, epoch={epoch + 1}, owner_token={literal(token)},"
        f" batch={batch}, clock={clock} WHERE id={namespace}",
        "COMMIT",
    )
    return Claim(Fence(namespace, epoch + 1, token), batch, clock, overlap)


async def release(connection: Connection, fence: Fence) -> None:
    await connection.execute(f"UPDATE orbit_namespaces SET node=NULL, owner_token=NULL WHERE {fence.matches()}")


async def leave(connection: Connection, member: Member) -> None:
    await connection.execute(
        f"DELETE FROM orbit_nodes WHERE id={literal(member.id)}"
        f" OR beat_at < {connection.dialect.now} - {FORGET_NODES_AFTER}"
    )


async def halt(connection: Connection, namespace: int, seen: int, found: int) -> str:
    """Gives the reason. A node that gets here late must not halt what an operator has since resumed."""
    reason = f"the database lost commits: batch {seen} was committed, and it now has only {found}"
    await _halt_where(connection, f"id={namespace} AND {LAST_BATCH}<{seen}", reason)
    return reason


async def halt_own(connection: Connection, fence: Fence, reason: str) -> None:
    await _halt_where(connection, fence.matches(), reason)


async def halt_if_reloaded(connection: Connection) -> None:
    """Halts each namespace whose last commit is older than the tables that hold it, as after loading a dump.

    A node that outlived the load knows whether commits were lost, so its heartbeat since then settles the matter.
    """
    for (created_at,) in await connection.query(connection.dialect.created_at("orbit_takeovers")):
        reason = "its tables were loaded from a dump, or rebuilt, after its last commit, so later commits may be lost"
        await _halt_where(
            connection,
            f"halted IS NULL AND clock<{created_at} AND batch<{created_at}"
            " AND id IN (SELECT namespace FROM orbit_takeovers)"
            f" AND NOT EXISTS (SELECT 1 FROM orbit_nodes WHERE beat_at>={created_at})",
            reason,
        )


async def _halt_where(connection: Connection, condition: str, reason: str) -> None:
    await connection.execute(
        f"UPDATE orbit_namespaces SET halted={literal(reason)}, node=NULL, owner_token=NULL WHERE {condition}"
    )


async def resume(connection: Connection, namespace: int) -> None:
    """The time in microseconds is a batch number past any that a node remembers."""
    await connection.execute(
        f"UPDATE orbit_namespaces SET halted=NULL, batch={connection.dialect.now}"
        f" WHERE id={namespace} AND halted IS NOT NULL"
    )


async def ensure_namespace(connection: Connection, name: str) -> int:
    """Of two who take the same number at once, one changes nothing and looks again."""
    while True:
        found = await placements(connection)
        for place in found:
            if place.name == name:
                return place.id
        values = row([max((place.id for place in found), default=0) + 1, name, None, 0, None, 0, 0, None])
        unless_taken = connection.dialect.overwrite(["id"], "id")
        await connection.execute(f"INSERT INTO orbit_namespaces VALUES {values}{unless_taken}")
