"""Bugs to plant, to show that the checks can fail. Each gives a patch, and names the promise that it breaks."""

from unittest.mock import patch

from msgspec.structs import replace

from orbit.actors.storage.group_commit import GroupCommit
from orbit.domain.permits.matching import Permits
from orbit.domain.tasks import transitions
from orbit.domain.workflows.run import Run
from orbit.store import mysql, queries
from orbit.store.cluster import Fence
from orbit.store.sql import StoreError
from orbit_sdk.worker.protocol.machine import WorkerProtocol
from orbit_sdk.worker.protocol.outstanding import OutstandingAttempts


def acknowledge_before_commit():
    return patch.object(GroupCommit, "hold", lambda group_commit, effect: effect())


def skip_the_fence():
    return patch.object(Fence, "matches", lambda fence: f"id={fence.namespace}")


def free_a_permit_twice():
    release = Permits.release

    def twice(permits, ticket, worker_id):
        release(permits, ticket, worker_id)
        line = permits.waiting.queues[ticket.queue]
        line.running, permits.running = max(0, line.running - 1), max(0, permits.running - 1)

    return patch.object(Permits, "release", twice)


def rerun_an_uncertain_task():
    lose = transitions.lose

    def requeue(task, error, now, jitter):
        lost = lose(task, error, now, jitter)
        may_retry = lost.state == "RECONCILING" and lost.attempt_count < task.spec.policy.max_attempts
        return replace(lost, state="QUEUED", due_at=now) if may_retry else lost

    return patch.object(transitions, "lose", requeue)


def reset_a_timer():
    restore = Run.restore

    def rewind(run, activations, *others):
        def rewound(step):
            waits = step.kind == "TIMER" and step.state == "ACTIVE"
            return replace(step, wake_at=run.now + step.wake_at - step.started_at) if waits else step

        restore(run, map(rewound, activations), *others)

    return patch.object(Run, "restore", rewind)


def give_up_at_an_unknown_error():
    return patch.object(mysql, "Disconnected", StoreError)


def read_without_a_budget():
    async def fetch_all(connection, namespace, table, keys):
        return await queries.fetch(connection, namespace, table, keys), set()

    return patch.object(queries, "fetch_some", fetch_all)


def stop_at_blocked_lanes():
    pick_all = Permits._pick_all
    return patch.object(
        Permits, "_pick_all", lambda permits, picks: len(permits.waiting.lanes) > 2000 or pick_all(permits, picks)
    )


def leave_reports_out_of_held():
    return patch.object(OutstandingAttempts, "held", lambda outstanding: tuple(outstanding.running))


def answer_a_note_before_the_node_does():
    receive = WorkerProtocol.receive

    def answer_all(protocol, frame, now):
        events = receive(protocol, frame, now)
        return events + [replace(answer, kept=True) for answer in protocol.outstanding.fail_notes()]

    return patch.object(WorkerProtocol, "receive", answer_all)


def count_the_lease_from_the_reply():
    confirm = WorkerProtocol._confirm

    def from_now(protocol, sequence, now):
        protocol._asked_at[sequence] = now
        return confirm(protocol, sequence, now)

    return patch.object(WorkerProtocol, "_confirm", from_now)


BUGS = {
    acknowledge_before_commit: "acknowledged means committed",
    skip_the_fence: "only the owner writes",
    free_a_permit_twice: "no limit is exceeded",
    rerun_an_uncertain_task: "an uncertain task is not run again",
    reset_a_timer: "nothing resets a timer or a deadline",
    give_up_at_an_unknown_error: "nothing crashes by itself",
    read_without_a_budget: "a read keeps to its budget of bytes",
    stop_at_blocked_lanes: "all work finishes",
    leave_reports_out_of_held: "an uncertain task is not run again",
    answer_a_note_before_the_node_does: "an answered note is stored",
    count_the_lease_from_the_reply: "a worker's lease ends before the node's",
}
