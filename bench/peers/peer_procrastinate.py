"""Procrastinate: stores no result. With results=1 the handler inserts its result into a table of its own."""

import asyncio
import json

import psycopg
from harness import POLL, POSTGRES, TUNE, Echoes, main
from procrastinate import App, PsycopgConnector


async def autocommit(connection):  # its calls are single statements: this saves a BEGIN and a COMMIT round trip
    await connection.set_autocommit(True)


app = App(connector=PsycopgConnector(conninfo=POSTGRES, min_size=16, max_size=32, configure=autocommit))
echoes = Echoes()


@app.task(name="echo", pass_context=True)
async def echo(context, payload):
    if TUNE["results"]:
        await app.connector.execute_query_async(
            "INSERT INTO results VALUES (%(id)s, %(result)s) ON CONFLICT DO NOTHING",
            id=context.job.id,
            result=json.dumps(payload),
        )
    else:
        echoes.append((context.job.id, payload))


async def schema():
    with psycopg.connect(POSTGRES) as connection:
        connection.execute(app.schema_manager.get_schema())
        connection.execute("CREATE TABLE results (id bigint PRIMARY KEY, result text NOT NULL)")


async def worker():
    echoes.serve()
    async with app.open_async():
        await app.run_worker_async(concurrency=TUNE["concurrency"], fetch_job_polling_interval=0.5)


class Client:
    async def open(self):
        await app.open_async()
        self.connection = await psycopg.AsyncConnection.connect(POSTGRES, autocommit=True)

    async def rows(self, query, *args):
        return await (await self.connection.execute(query, args)).fetchall()

    async def submit(self, payload):
        return await echo.defer_async(payload=payload)

    async def submit_batch(self, payloads):
        return await echo.batch_defer_async(*({"payload": payload} for payload in payloads))

    async def roundtrip(self, payload):  # it has no completion notification: poll the job's row
        job = await self.submit(payload)
        while not await self.rows("SELECT 1 FROM procrastinate_jobs WHERE id = %s AND status = 'succeeded'", job):
            await asyncio.sleep(0.001)
        if TUNE["results"]:
            return json.loads((await self.rows("SELECT result FROM results WHERE id = %s", job))[0][0])
        return payload  # only the status comes back

    async def drain(self, handles):
        while await self.rows("SELECT 1 FROM procrastinate_jobs WHERE id = %s AND status = 'todo'", max(handles)):
            await asyncio.sleep(POLL)
        while await self.rows("SELECT 1 FROM procrastinate_jobs WHERE status IN ('todo', 'doing') LIMIT 1"):
            await asyncio.sleep(POLL)

    async def results(self, handles):
        done = {row[0] for row in await self.rows("SELECT id FROM procrastinate_jobs WHERE status = 'succeeded'")}
        if TUNE["results"]:
            found = {job: json.loads(result) for job, result in await self.rows("SELECT * FROM results")}
        else:
            found = await Echoes.collect()
        return [found.get(job) if job in done else None for job in handles]


if __name__ == "__main__":
    main(Client, worker, schema)
