"""What one namespace may take of a node that it shares."""

from orbit.actors.storage import group_commit
from orbit.domain import memory
from orbit.store import journal
from tests.tasks.helpers import body
from tests.workflows.helpers import task


def test_a_quiet_namespace_waits_for_little_of_a_flood(fast_engine):
    quiet = fast_engine.machine.bootstrap("quiet")
    assert fast_engine.request("POST", "/v1/tasks", body(), token=quiet).status == 201
    backlog = fast_engine.node.node_state.ownerships[1].context.backlog
    flood = [fast_engine.send("POST", "/v1/tasks/batch", {"tasks": [body()] * 500}) for _ in range(16)]

    reply, ahead = fast_engine.send("POST", "/v1/tasks", body(), token=quiet), []
    reply.when_done(lambda: ahead.append(backlog.sizes["default"]))

    assert fast_engine.wait(reply).status == 201
    assert ahead[0] <= 2000  # Of 8,000. Time is virtual, so the work done meanwhile stands for the wait.
    assert {fast_engine.wait(each).status for each in flood} == {200}


def test_the_versions_of_a_definition_count_against_the_memory_budget(fast_engine):
    fast_engine.node.node_state.memory = memory.IN_MOTION + 500_000

    def publish(number):
        fast_engine.advance(seconds=1)
        definition = {"name": "flow", "steps": {"only": task(input=[number, "x" * 50_000])}}
        return fast_engine.request("POST", "/v1/workflow-definitions", definition).status

    assert [publish(number) for number in range(15)] == [201] * 10 + [429] * 5


def test_a_shared_transaction_keeps_each_namespaces_fence(engine, monkeypatch):
    tokens, shared, commit = [None, engine.machine.bootstrap("other")], [], journal.commit_together
    engine.request("POST", "/v1/tasks", body(), token=tokens[1])
    monkeypatch.setattr(group_commit, "SLOW_COMMIT", -1)
    monkeypatch.setattr(journal, "commit_together", lambda db, batches: shared.append(1) or commit(db, batches))

    def submit_in_both():
        shared.clear()
        replies = [engine.send("POST", "/v1/tasks", body(), token) for token in tokens]
        return [engine.wait(reply).status for reply in replies], bool(shared)

    assert submit_in_both() == ([201, 201], True)
    engine.machine.run_job(lambda db: db.execute("UPDATE orbit_namespaces SET epoch=epoch+1 WHERE id=2"))
    assert submit_in_both() == ([201, 503], True)

    engine.restart()
    assert [len(engine.request("GET", "/v1/tasks", token=token).json["items"]) for token in tokens] == [2, 2]
