"""Finds the writable server among the hosts of a URL."""

import asyncio
from collections.abc import Mapping

from orbit.store.mysql import CONNECT_SECONDS, MySqlConnection
from orbit.store.mysql_url import Host, MySqlUrl
from orbit.store.sql import StoreError, Transient


async def connect(
    url: MySqlUrl,
    read_only: bool,
    timeout: float,
    idle_seconds: int,
    *,
    only: Host | None = None,
    or_replica: bool = False,
    prefer_tls: bool = False,
) -> MySqlConnection:
    """Asks all hosts at once, or `only` one of them. Every failure is `Transient`.

    With `or_replica`, a read-only server will do if none is writable. With `prefer_tls`, a URL that has no TLS options
    uses TLS where the server offers it.
    """
    hosts = (only,) if only else url.hosts
    opened: dict[Host, MySqlConnection] = {}
    errors: dict[Host, StoreError] = {host: Transient("MySQL did not answer in time") for host in hosts}

    async def ask(host: Host) -> None:
        try:
            opened[host] = await MySqlConnection.open(url, host, read_only, timeout, idle_seconds, prefer_tls)
        except StoreError as error:
            errors[host] = error
        else:
            errors[host] = Transient("MySQL is read-only")

    chosen = None
    waiting = {asyncio.ensure_future(ask(host)) for host in hosts}
    asked = list(waiting)
    try:
        while waiting and not any(connection.writable for connection in opened.values()):
            _, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        if waiting:  # The others may be writable too. The connection that is open must not idle out meanwhile.
            await asyncio.wait(waiting, timeout=min(CONNECT_SECONDS, idle_seconds / 4))
        for task in asked:
            if task.done():
                task.result()
        chosen = _writable(opened) or (next(iter(opened.values()), None) if or_replica else None)
    finally:
        for task in asked:
            task.cancel()
        await asyncio.wait(asked)
        for connection in opened.values():
            if connection is not chosen:
                connection.close()
    if chosen is not None:
        return chosen
    if len(hosts) > 1:
        raise Transient(f"no host is writable: {'; '.join(f'{host}: {error}' for host, error in errors.items())}")
    [error] = errors.values()
    fix = ": the URL must lead to the primary" if opened and len(url.hosts) == 1 else ""
    raise Transient(f"{error}{fix}") from error.__cause__


def _writable(opened: Mapping[Host, MySqlConnection]) -> MySqlConnection | None:
    """Nodes that chose between two writable servers could choose differently, and each run the same tasks."""
    hosts = {connection.server: host for host, connection in opened.items() if connection.writable}
    if len(hosts) > 1:
        names = " and ".join(sorted(map(str, hosts.values())))
        raise Transient(f"{names} are each writable: make all but the primary read-only")
    return next((opened[host] for host in hosts.values()), None)
