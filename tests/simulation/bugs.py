"""Bugs to plant, to show that the checks can fail. Each gives a patch, and names the promise that it breaks."""

from operator import attrgetter
from unittest.mock import patch

from msgspec.structs import replace

from orbit.actors.storage.group_commit import GroupCommit
from orbit.domain.code import signals
from orbit.domain.permits.matching import Permits
from orbit.domain.tasks import transitions
from orbit.domain.workflows.run import Run
from orbit.store import mysql, queries
from orbit.store.cluster import Fence
from orbit.store.sql import StoreError
from orbit_sdk.code import turns
from orbit_sdk.code.drives import Drives
from orbit_sdk.code.execution import Execution
from orbit_sdk.wire.code import Delivered
from orbit_sdk.worker.protocol.machine import WorkerProtocol
from orbit_sdk.worker.protocol.outstanding import OutstandingAttempts
from tests.simulation.code_checks import READ_ONCE, SAME_CALLS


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


def replay_in_the_order_of_the_calls():
    replay = Execution.replay

    def reordered(execution, entries, is_whole):
        news = iter(sorted((each for each in entries if type(each) is Delivered), key=attrgetter("number")))
        replay(execution, [next(news) if type(each) is Delivered else each for each in entries], is_whole)

    return patch.object(Execution, "replay", reordered)


def replay_without_the_recorded_times():
    deliver = Execution.deliver

    def timeless(execution, news, recorded=None, is_whole=True):
        deliver(execution, news if recorded is None else replace(news, at=0), recorded, is_whole)

    return patch.object(Execution, "deliver", timeless)


def replay_nothing_that_another_worker_did():
    caught_up = Drives._caught_up

    def trusting(drives, workflow, drive):
        if kept := drives._kept.get(drive.id):
            kept.mark = drive.mark
        return caught_up(drives, workflow, drive)

    return patch.object(Drives, "_caught_up", trusting)


def time_out_over_a_started_step():
    return patch.object(turns, "_reached_by_cancel", lambda *timed: ([], False))


def leave_a_read_signal_pending():
    return patch.object(signals, "consume", lambda *signal: None)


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
    replay_in_the_order_of_the_calls: SAME_CALLS,
    replay_without_the_recorded_times: SAME_CALLS,
    replay_nothing_that_another_worker_did: SAME_CALLS,
    time_out_over_a_started_step: "a started effect is never abandoned",
    leave_a_read_signal_pending: READ_ONCE,
}
