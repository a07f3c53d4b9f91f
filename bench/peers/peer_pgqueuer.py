"""PgQueuer: stores no result. With results=1 the handler inserts its result into a table of its own."""

import asyncio
import json
from datetime import timedelta

import asyncpg
from harness import POLL, POSTGRES, RUN, TUNE, Echoes, main
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager
from pgqueuer.core.completion import CompletionWatcher

DSN = POSTGRES.replace("&gssencmode=disable", "")


async def keep_session(connection):
    """Skip asyncpg's reset query on each return to the pool."""


def pool(size):
    return asyncpg.create_pool(DSN, min_size=size, max_size=size, reset=keep_session)


async def schema():
    connection = await asyncpg.connect(DSN)
    await Queries(AsyncpgDriver(connection)).install()  # the default, "durable": every table is logged
    await connection.execute("CREATE TABLE results (id bigint PRIMARY KEY, result text NOT NULL)")
    await connection.close()


async def worker():
    connections, echoes = await pool(16), Echoes()
    manager = QueueManager(Queries(AsyncpgPoolDriver(connections)))
    echoes.serve()

    @manager.entrypoint("echo")
    async def echo(job):
        payload = json.loads(job.payload)
        if TUNE["results"]:
            await connections.execute(
                "INSERT INTO results VALUES ($1, $2) ON CONFLICT DO NOTHING", job.id, json.dumps(payload)
            )
        else:
            echoes.append((job.id, payload))

    await manager.run(batch_size=TUNE["batch"], max_concurrent_tasks=TUNE["in_flight"] or None)


class Client:
    async def open(self):
        self.pool = await pool(TUNE["connections"])
        self.queries = Queries(AsyncpgPoolDriver(self.pool))
        self.watcher = None
        if RUN["workload"] == "latency":  # under load it would receive a notification for every change
            driver = AsyncpgDriver(await asyncpg.connect(DSN))
            self.watcher = await CompletionWatcher(driver, queries=Queries(driver), debounce=timedelta(0)).__aenter__()

    async def submit(self, payload):
        return (await self.queries.enqueue("echo", json.dumps(payload).encode()))[0]

    async def submit_batch(self, payloads):
        count = len(payloads)
        return await self.queries.enqueue(["echo"] * count, [json.dumps(p).encode() for p in payloads], [0] * count)

    async def roundtrip(self, payload):
        job = await self.submit(payload)
        if self.watcher:
            assert await self.watcher.wait_for(job) == "successful"
        else:
            await self.drain([job])
        if TUNE["results"]:
            return json.loads(await self.pool.fetchval("SELECT result FROM results WHERE id = $1", job))
        return payload  # only the status comes back

    async def drain(self, handles):
        while await self.pool.fetchval("SELECT max(id) FROM pgqueuer"):
            await asyncio.sleep(POLL)

    async def results(self, handles):
        done = {row[0] for row in await self.pool.fetch("SELECT job_id FROM pgqueuer_log WHERE status = 'successful'")}
        if TUNE["results"]:
            echoes = {job: json.loads(result) for job, result in await self.pool.fetch("SELECT * FROM results")}
        else:
            echoes = await Echoes.collect()
        return [echoes.get(job) if job in done else None for job in handles]


if __name__ == "__main__":
    main(Client, worker, schema)
