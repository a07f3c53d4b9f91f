"""Applies migrations, and checks at start that a database is fit for this version."""

from orbit.store import cluster, format_2
from orbit.store.schema import MIGRATIONS, VERSIONS
from orbit.store.sql import Connection, StoreError

LATEST = len(MIGRATIONS)
# By version, what changes stored records once that version's tables exist.
UPGRADES = {2: format_2.upgrade}


async def version(connection: Connection) -> int:
    tables = {name for (name,) in await connection.query(connection.dialect.tables)}
    if VERSIONS.name.encode() not in tables:
        return 0
    [(found,)] = await connection.query(f"SELECT MAX(version) FROM {VERSIONS.name}")
    return int(found or 0)


async def migrate(connection: Connection) -> int:
    """Returns how many migrations it applied. Every statement is safe to repeat, so a killed run can be rerun."""
    found = await version(connection)
    if found > LATEST:
        raise _newer(found)
    if found and (nodes := await cluster.live_nodes(connection)):
        raise StoreError(f"a node is live at {min(nodes.values())}: stop every node, then migrate")
    dialect = connection.dialect
    for number, tables in enumerate(MIGRATIONS[found:], found + 1):
        for table in (VERSIONS, *tables):
            await connection.execute(*dialect.create_table(table))
        if found and number in UPGRADES:
            await UPGRADES[number](connection)
        unless_present = dialect.overwrite(["version"], VERSIONS.primary_key)
        await connection.execute(f"INSERT INTO {VERSIONS.name} VALUES ({number}){unless_present}")
    return LATEST - found


async def check(connection: Connection) -> list[str]:
    """Refuses a database that this version cannot use, and returns warnings about one that it can."""
    found = await version(connection)
    if found > LATEST:
        raise _newer(found)
    if found < LATEST:
        raise StoreError(f"the database has schema version {found} and needs {LATEST}: run `orbit-admin migrate`")
    for table, referenced in await connection.query(connection.dialect.foreign_keys):
        raise StoreError(
            f"table {table.decode()!r} has a foreign key to {referenced.decode()!r}, which Orbit does not allow in"
            " its database: drop it, or give Orbit a database of its own"
        )
    return await connection.concerns()


def _newer(found: int) -> StoreError:
    return StoreError(f"the database has schema version {found}, and this Orbit knows only {LATEST}: upgrade Orbit")
