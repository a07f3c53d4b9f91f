"""The worker's side of the protocol, as a state machine that does no I/O and reads no clock.

Three drivers run it: the real worker, the scripted worker of `orbit.testing`, and the simulation's. A driver passes in
each frame from the node, each report and note from a handler, and the time, in seconds on a monotonic clock. It acts on
the events that `receive` and `tick` return, sends what `take_frames` gives, and calls `tick` by `next_deadline`.

**Grants and reports.** A grant is the node's committed permission to call a handler once, and its token names that
attempt. The node never sends a grant twice. Before it grants work that is unsafe to repeat, it sends an offer, which
the worker accepts to show that it is alive. A report shows that too, so the work that takes its slot at once needs no
offer. The worker answers every grant with one report, which says NOT_STARTED if
the handler was never called. It keeps each report until the node acknowledges it, and each note until the node answers
it, and sends them again on every new connection. When the node cancels an attempt, the worker asks the handler to stop,
and reports however it really ends.

**Chunks.** What handlers emit is kept and sent again in the same way. An attempt's report waits until its chunks are
acknowledged, so a stream that has ended has them all.

**Connections.** Each one opens with `hello`, whose `held` lists the token of every attempt that is running or not yet
acknowledged. The node concludes that its other grants never arrived, and gives those tasks to another worker, so a
missing token runs a task twice. That is why `held` is taken only after the last connection is closed and will be read
no more. `hello` also returns the receipt that came with the last grants, by which a node can tell that its database has
lost commits. A connection that confirms nothing for two renewal periods is dropped, and the worker tries again after a
pause. A refusal is final unless it says that the node is unavailable or full.

**The lease.** One lease covers all of a worker's attempts, and outlives its connections. `hello` and `renew` ask for
it, and `welcome` and `renewed` confirm it. The node counts it from when the request arrived, and when it ends, gives up
the attempts for lost and may run their tasks elsewhere. The worker counts it from when the request was sent, so its own
count ends first, however slow the network and whatever either clock shows. Shortly before that end the worker cancels
its handlers, fails their notes, and stops accepting offers and starting grants. If a handler still runs just before the
end, the process must exit. A new lease does not revive the attempts that the old one covered.

**Freezes and fences.** A process that was frozen may wake after its lease has ended, with a handler half-way through an
effect. Exiting would come too late to prevent an overlap, so it only cancels its handlers, and reports what they did.
Two things limit the harm. The node knows each attempt by its token, so a late report cannot overwrite a later attempt.
And each grant has a higher fencing number than all before it, so a store that refuses lower numbers shuts out the stale
handler.

**Draining.** The worker sends `drain` and accepts no more offers, but runs the grants that are already on their way. It
is finished when the node has said `drained` and all is acknowledged. At the end of the grace period it cancels what is
left, and waits a moment for those reports. A handler that ignores cancellation makes the worker drain, so that its
process can be replaced. Another process can then deliver the `LastReports` under the same worker id.
"""

import math
from collections.abc import Callable, Iterable
from typing import Generic, Literal

from msgspec import Struct
from msgspec.structs import replace

from orbit_sdk.wire import worker as wire
from orbit_sdk.worker.protocol.backoff import ReconnectBackoff
from orbit_sdk.worker.protocol.events import ConnectionLost, Event, HangUp, Start, Stop, StopReason, Stuck, refusal
from orbit_sdk.worker.protocol.lease import Lease
from orbit_sdk.worker.protocol.outstanding import A, OutstandingAttempts

CANCEL_TIMEOUT = 5.0  # How long a cancelled handler has to stop before its process is replaced.
REPORT_TIMEOUT = 1.0  # How long past its grace a worker waits for cancelled handlers and their acknowledgements.
_DRAINED_TIMEOUT = 5.0


class LastReports(Struct, frozen=True):
    """Who a worker was, and the reports and chunks that the node still lacked when its process ended."""

    hello: wire.Hello
    reports: list[wire.Report]
    chunks: list[wire.Emitted] = []


class WorkerProtocol(Generic[A]):
    """Belongs to one thread, except for `may_start` and `drain`.

    `hello` is the last one sent, or else the model for the first. `new_attempt` makes the driver's own record of a
    grant, or gives None if it has no such handler. `nodes` is how many addresses the driver tries in turn.
    """

    def __init__(
        self,
        hello: wire.Hello,
        new_attempt: Callable[[wire.Grant, float], A | None],
        grace: float = math.inf,
        nodes: int = 1,
    ) -> None:
        self.hello = hello
        self.lease = Lease()
        self.outstanding: OutstandingAttempts[A] = OutstandingAttempts()
        self.state: Literal["disconnected", "connecting", "connected", "refused"] = "disconnected"
        self.draining = False
        self.welcomes = self.busy_renewals = 0
        self._new_attempt, self._grace = new_attempt, grace
        self._backoff = ReconnectBackoff(self.lease, nodes)
        self._offers: list[int] = []
        self._asked_at: dict[int, float] = {}  # When each unconfirmed renewal was sent. Sequence 0 is `hello`.
        self._sequence = 0
        self._renew_at = self._hang_up_at = self._drain_began = self.drain_ends = math.inf
        self._drain_sent = self._drained = False
        self._cancelled_in_time = False  # False if the process was frozen until its lease was all but over.

    # The connection

    def connecting(self, now: float) -> None:
        """The driver is opening a connection. `tick` says `HangUp` if no welcome comes in time."""
        self.state, self._hang_up_at = "connecting", self._backoff.begin_try(now)

    def say_hello(self, now: float) -> wire.Hello:
        """The first frame for a connection that has just opened. No frame of an earlier one may be received later."""
        self.outstanding.send_all_again()
        connection, held = self.hello.connection + 1, self.outstanding.held()
        self.hello = replace(self.hello, connection=connection, held=held, draining=self.draining)
        self._offers, self._asked_at, self._drain_sent = [], {0: now}, False
        return self.hello

    def disconnected(self, now: float, jitter: float) -> float:
        """Takes a random number from 0 to 1, and returns how long to pause before the next connection."""
        pause = self._backoff.end_try(now, self.state == "connected", jitter)
        self.state, self._hang_up_at, self._drained = "disconnected", math.inf, False
        return pause

    def refused(self) -> None:
        """The driver met `Refused`, and connects no more. Handlers run on for as long as the lease allows."""
        self.state = "refused"

    def receive(self, frame: wire.NodeFrame, now: float) -> list[Event[A]]:
        """Raises `ConnectionLost` or `Refused` if the frame ends the connection."""
        match frame:
            case wire.Refusal():
                raise refusal(frame.code, frame.message)
            case _ if self.state != "connected":
                return self._welcome(frame, now)
            case wire.Grants():
                self.hello = replace(self.hello, receipt=frame.receipt)
                return self._start(frame.grants, now)
            case wire.Ack():
                self.outstanding.acknowledge(frame.tokens)
            case wire.Noted() if self.outstanding.notes.pop((frame.token, frame.sequence), None):
                return [frame]
            case wire.Appended():
                self.outstanding.acknowledge_chunks()
            case wire.Warn():
                return [frame]
            case wire.Offer():
                self._offers.append(frame.offer)
            case wire.Renewed() if frame.sequence in self._asked_at:
                self.busy_renewals += bool(self.outstanding.running)
                return self._confirm(frame.sequence, now)
            case wire.Cancel():
                return self._cancel(frame.tokens, "asked", now)
            case wire.Drained():
                self._drained = True
        return []

    def has_frames(self, now: float) -> bool:
        if self.state != "connected":
            return False
        must_drain = self.draining and not self._drain_sent
        return now >= self._renew_at or must_drain or bool(self._offers) or self.outstanding.has_unsent()

    def take_frames(self, now: float) -> list[wire.WorkerFrame]:
        """What to send now, the most urgent first. Reports come one frame at a time, so no renewal waits for many."""
        frames: list[wire.WorkerFrame] = []
        if self.state != "connected":
            return frames
        progress = self.outstanding.take_progress()
        if progress or now >= self._renew_at:
            self._sequence += 1
            self._asked_at[self._sequence] = now
            self._renew_at = now + self.lease.renew_every
            frames.append(wire.Renew(self._sequence, progress, self.outstanding.waits()))
        if self.draining and not self._drain_sent:
            self._drain_sent = True
            frames.append(wire.Drain())
        if accepts := not self.draining and now < self.lease.stop_at:
            frames += map(wire.Accept, self._offers)
        self._offers.clear()
        return frames + self.outstanding.take_frames(accepts)

    def renew_early(self) -> None:
        self._renew_at = -math.inf

    def _welcome(self, frame: wire.NodeFrame, now: float) -> list[Event[A]]:
        if not isinstance(frame, wire.Welcome):
            raise ConnectionLost("it did not answer hello with welcome")
        asked_at = self._asked_at[0]
        self.lease.set_terms(frame.lease_ms, frame.renew_every_ms)
        events = self._confirm(0, now)
        # A slow welcome shortens the lease, but it shows that the connection is not silent.
        self._hang_up_at = min(self._hang_up_at + now - asked_at, self.lease.stop_at)
        self.state, self._renew_at = "connected", asked_at + self.lease.renew_every
        self.welcomes += 1
        return events

    def _confirm(self, sequence: int, now: float) -> list[Event[A]]:
        events = self._enforce_lease(now)  # First, since a new lease must not cover the attempts of a lapsed one.
        self.lease.confirm(self._asked_at[sequence])
        self._hang_up_at = self.lease.silent_at
        self._asked_at = {later: at for later, at in self._asked_at.items() if later > sequence}
        return events

    # Attempts. A driver gives their reports and notes to `outstanding`.

    def may_start(self, attempt: A, now: float) -> bool:
        """For a driver that calls a handler some time after `Start`. If this is false, it reports NOT_STARTED."""
        # Another thread reads the lease first, because a lapsed one is extended only after its attempts are cancelled.
        return now < self.lease.stop_at and not attempt.cancelled

    def cancel_all(self, reason: StopReason, now: float) -> list[Event[A]]:
        return self._cancel(self.outstanding.running, reason, now)

    def _start(self, grants: list[wire.Grant], now: float) -> list[Event[A]]:
        has_lease, new_attempt, running = now < self.lease.stop_at, self._new_attempt, self.outstanding.running
        attempts = []
        for grant in grants:
            if has_lease and (attempt := new_attempt(grant, now)) is not None:
                running[grant.token] = attempt
                attempts.append(attempt)
            else:
                self.outstanding.keep(not_started(grant))
        return [Start(attempts)]

    def _cancel(self, tokens: Iterable[str], reason: StopReason, now: float) -> list[Event[A]]:
        attempts = self.outstanding.cancel(tokens, now)
        return [Stop(attempts, reason)] if attempts else []

    def _enforce_lease(self, now: float) -> list[Event[A]]:
        if now < self.lease.stop_at:
            self._cancelled_in_time = False
            return []
        self._cancelled_in_time |= now < self.lease.exit_at
        return self.cancel_all("lease", now)

    # Time

    def tick(self, now: float) -> list[Event[A]]:
        """Does what has fallen due, and picks up the handlers' progress. It may be called early."""
        events = self._enforce_lease(now)
        self.outstanding.collect_progress()
        if now >= self._hang_up_at:
            events.append(HangUp())
        if (stuck := self.outstanding.cancelled_by(now - CANCEL_TIMEOUT)) and not self.draining:
            events.append(Stuck(stuck[0]))
            self.drain(now)
        if now >= self.drain_ends:
            events += self.cancel_all("grace", now)
        if now >= min(self.lease.stop_at, self.drain_ends):
            events += self.outstanding.fail_notes()  # A handler that must stop now cannot wait for a node.
        return events

    def next_deadline(self, now: float) -> float:
        """After a tick at `now`, the next moment at which time alone changes something. It may be infinite."""
        moments = [self.lease.stop_at, self.lease.exit_at, self._hang_up_at, self._renew_at]
        moments += [self.drain_ends, self.drain_ends + REPORT_TIMEOUT, self._assume_drained_at()]
        moments += [at + CANCEL_TIMEOUT for at in self.outstanding.cancelled_at.values()]
        return min((moment for moment in moments if moment > now), default=math.inf)

    # The end

    def drain(self, now: float, grace: float | None = None) -> None:
        self._drain_began = min(self._drain_began, now)
        self.drain_ends = min(self.drain_ends, now + (self._grace if grace is None else grace))
        self.draining = True

    def is_finished(self, now: float) -> bool:
        """Whether the worker should exit. If an attempt is still running then, its process must end to stop it."""
        outstanding = self.outstanding
        if outstanding.running and self._cancelled_in_time and now >= self.lease.exit_at:
            return True
        if (self.state == "refused" and not outstanding.running) or now >= self.drain_ends + REPORT_TIMEOUT:
            return True
        if not self.draining or outstanding.unacknowledged:
            return False
        only_stuck_run = len(outstanding.running) == len(outstanding.cancelled_by(now - CANCEL_TIMEOUT))
        return only_stuck_run and (self._drained or now >= self._assume_drained_at())

    def last_reports(self, interrupted: Callable[[wire.Grant], wire.Report]) -> LastReports:
        """For a process that is about to exit. They call its running attempts interrupted, so send them only after."""
        ended = [interrupted(attempt.grant) for attempt in self.outstanding.running.values()]
        return LastReports(
            self.hello, [*self.outstanding.unacknowledged.values(), *ended], self.outstanding.chunks.everything()
        )

    def deliver_only(self, last: LastReports) -> None:
        """Makes a new machine continue as that worker. It takes no work, and is finished once all is acknowledged."""
        self.hello, self.draining = replace(last.hello, handlers=()), True
        for report in last.reports:
            self.outstanding.keep(report)
        for emitted in last.chunks:
            self.outstanding.chunks.add(emitted)

    def _assume_drained_at(self) -> float:
        """Until `drained`, a grant may be on its way, and exiting would make its task uncertain. So wait a little."""
        wait = _DRAINED_TIMEOUT if self.state == "connected" else REPORT_TIMEOUT if self.hello.connection else 0
        return self._drain_began + wait


def not_started(grant: wire.Grant) -> wire.Report:
    return wire.Report(grant.task_id, grant.token, "NOT_STARTED")
