"""DBOS: a task is a queued workflow with no steps (input and output are stored). direct=1 skips the queue."""

import signal
import sys
import time

import sqlalchemy as sa
from dbos import DBOS, DBOSClient
from harness import POLL, POSTGRES, SUBMITTERS, TUNE, main


@DBOS.workflow(name="echo")
def echo(payload):
    return payload


@DBOS.step()
def step(payload):
    return payload


@DBOS.workflow(name="three_steps")
def three_steps(payload):
    return step(step(step(payload)))


def launch(executor, migrate=False):
    # No Conductor key and no OTLP endpoint, so it talks to nothing but the database.
    DBOS(
        config={
            "name": "bench",
            "system_database_url": POSTGRES,
            "application_version": "1",
            "log_level": "WARNING",
            "executor_id": executor,
            "enable_otlp": False,
            "sys_db_pool_size": SUBMITTERS,
            "run_migrations": migrate,
        }
    )
    DBOS.launch()


def schema():
    launch("schema", migrate=True)
    DBOS.register_queue("bench", worker_concurrency=TUNE["concurrency"] or None, polling_interval_sec=TUNE["poll"])
    DBOS.destroy()


def worker():
    launch(f"worker-{sys.argv[2]}")
    signal.pause()


class Client:
    def open(self):
        self.client = DBOSClient(
            system_database_url=POSTGRES, system_database_pool_size=SUBMITTERS, application_name="bench"
        )
        self.engine = sa.create_engine(POSTGRES.replace("postgresql:", "postgresql+psycopg:"))
        if TUNE["direct"]:
            launch("direct")

    def start(self, workflow, payload):
        if TUNE["direct"]:
            return DBOS.start_workflow(workflow, payload)
        return self.client.enqueue({"queue_name": "bench", "workflow_name": workflow.__name__}, payload)

    def submit(self, payload):
        return self.start(echo, payload)

    def start_workflow(self, payload):
        return self.start(three_steps, payload)

    def submit_batch(self, payloads):  # no bulk enqueue: the nearest is many enqueues in one transaction
        options = {"queue_name": "bench", "workflow_name": "echo"}
        with self.engine.begin() as connection:
            return [self.client.enqueue_in_transaction(connection, options, p) for p in payloads]

    def roundtrip(self, payload):
        return self.submit(payload).get_result(polling_interval_sec=0.001)

    def drain(self, handles):
        query = sa.text("SELECT 1 FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING') LIMIT 1")
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            while connection.scalar(query):
                time.sleep(POLL)

    def results(self, handles):
        outputs = {w.workflow_id: w.output for w in self.client.list_workflows(status="SUCCESS")}
        return [outputs.get(handle.get_workflow_id()) for handle in handles]


if __name__ == "__main__":
    main(Client, worker, schema)
