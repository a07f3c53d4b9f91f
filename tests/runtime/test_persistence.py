import threading
from functools import partial

from orbit.actors.storage.on_thread import PersistenceActor, RunJob
from orbit.actors.storage.persistence import Urgent
from orbit.store.database import Database, Session


def test_an_urgent_job_overtakes_those_that_wait(tmp_path):
    ran, busy, go_on = [], threading.Event(), threading.Event()

    async def job(connection, name):
        busy.set()
        go_on.wait(30)
        ran.append(name)

    actor = PersistenceActor.start(
        Session(Database(f"sqlite:///{tmp_path}/orbit.db")), lambda *outcome: None, ran.append
    )
    for kind, name in [(partial, "first"), (partial, "second"), (Urgent, "heartbeat"), (partial, "third")]:
        actor.tell(RunJob(0, kind(job, name=name)))
        busy.wait(30)
    go_on.set()
    actor.stop(timeout=30)

    assert ran == ["first", "heartbeat", "second", "third"]
