"""One namespace's independent ledger: what the database committed, against what callers and workers were told."""

import json
from collections import Counter, defaultdict
from zlib import crc32

from orbit.domain import arguments
from orbit.store import tables
from orbit.store.tail import Tail
from orbit_sdk.wire import worker as wire
from tests.simulation import code_checks, producer_checks, stream_checks, task_checks, workflow_checks

CHECKS = [*task_checks.CHECKS, *workflow_checks.CHECKS, *code_checks.CHECKS, *producer_checks.CHECKS]


class Witness:
    def __init__(self, world):
        self.world, self.require = world, world.require
        self.committed = {table: {} for table in tables.ALL.values()}
        self.tasks, self.instances = {}, {}  # These keep what has been purged.
        self.purged = set()
        self.changed = {}  # The latest batch's ids, by table
        self.workers = []
        self.definitions = {}
        self.calls_of_code = defaultdict(list)  # By instance: the label and id of each task, child and undo
        self.signal_copies = defaultdict(dict)  # By the key in the payload, and id
        self.still_paused = {}  # The revision of each instance that was paused before the latest batch
        self.unique = {}  # Things that may happen once, and the id of what did
        self.finished_at = {}
        self.granted = {}  # Attempts by token
        self.fencing_number = self.next_fencing_number = 0
        self.calls = Counter()
        self.emitted = Counter()  # How many chunks, by token
        self.cleared = Counter()  # How often a handler or reconcile handler said that nothing happened
        self.returned = defaultdict(set)
        self.asked = Counter()  # What operators have asked for, whether or not they were answered
        self._leased_until = {}  # By worker, as the nodes count it
        self._number = 0
        self._decoder = Tail(0)

    def commit(self, number, body, writer, owner):
        self.require(writer == owner, "only the owner writes", f"{writer} wrote batch {number}, and {owner} owns")
        self.require(number == self._number + 1, "only the owner writes", f"batch {number} follows {self._number}")
        self._number = number
        self._decoder.replay([(number, body)])
        self.changed = {tables.ALL[name]: ids for name, ids in self._decoder.entries.pop().changes.items()}
        self.world.note("commit", number, crc32(body), *(f"{t.name[6:]}={len(ids)}" for t, ids in self.changed.items()))
        changes, purged = defaultdict(list), []
        for table, ids in self.changed.items():
            records, latest = self.committed[table], self._decoder.of(table).latest
            for key in ids:
                before, after = records.pop(key, None), latest[key][0]
                self.world.show(after or ("deleted", table.name, key))
                if after is not None:
                    records[key] = after
                    changes[table].append((before, after))
                elif before is not None and table in (tables.TASKS, tables.INSTANCES):
                    purged.append(before)
        self.tasks.update((after.id, after) for _, after in changes[tables.TASKS])
        self.instances.update((after.id, after) for _, after in changes[tables.INSTANCES])
        for record in purged:
            task_checks.purged(self, record)
        if self.changed:
            self._check(changes)

    def _check(self, changes):
        for table, check in CHECKS:
            for before, after in changes[table]:
                check(self, before, after)
        producer_checks.after_batch(self)
        stream_checks.after_batch(self, changes)
        self.fencing_number = self.next_fencing_number
        if tables.TASKS in self.changed:
            started = [task for task in self.tasks.values() if task.state in ("RUNNING", "RECONCILING")]
            task_checks.mutexes(self, started)
            task_checks.concurrency(self, [task for task in started if task.state == "RUNNING"])

    def once(self, what, made, promise):
        self.require(self.unique.setdefault(what, made) == made, promise, what, self.unique[what], made)

    def keyed(self, key, made):
        if self.unique.get(key) in self.purged:
            del self.unique[key]
        self.once(key, made, "a key makes one task or instance")

    def sent(self, worker, frame):
        """A frame is leaving a node."""
        if isinstance(frame, wire.Welcome | wire.Renewed):
            self._leased_until[worker] = self.world.now() + self.world.lease
        elif isinstance(frame, wire.Grants):
            for grant in frame.grants:
                self.require(grant.reconcile or grant.token in self.granted, "acknowledged means committed", grant)
        elif isinstance(frame, wire.Ack):
            for token in frame.tokens:
                task = self.tasks.get(self.granted.get(token))
                still_running = task is not None and task.state == "RUNNING" and task.attempt.token == token
                self.require(not still_running, "acknowledged means committed", "the report on", task)

    def started(self, worker, grant):
        world, task = self.world, self.tasks.get(grant.task_id)
        world.note("reconcile call" if grant.reconcile else "handler call", worker.process.name, grant.task_id)
        self.once(grant.token, world.counts.total(), "a grant is delivered once")
        if task is None or task.id in self.purged:
            return
        given = (bytes(grant.input), bytes(grant.arguments))
        stored = arguments.unpack(self.input_of(task), task.spec.has_arguments)
        self.require(given == (bytes(stored[0]) or b"null", bytes(stored[1])), "a handler gets its own input", grant)
        self.calls[task.id] += not grant.reconcile
        if not task.spec.policy.idempotent:
            words = self.cleared[task.id] + task.extra_attempts
            self.require(self.calls[task.id] <= 1 + words, "an uncertain task is not run again", task)
        running = [held for each in self.workers for held in each.counted_grants()]
        task_checks.concurrency(self, [self.tasks[each.task_id] for each in running])
        task_checks.mutexes(self, [self.tasks[each.task_id] for each in running if not each.reconcile])
        self.require(len(worker.counted_grants()) <= worker.capacity, "no limit is exceeded", worker.running)

    def input_of(self, record):
        value = getattr(record, "spec", record).input
        return value if isinstance(value, bytes) else self.committed[tables.BLOBS][record.id].value

    def counts_on(self, worker, lease_left):
        """A worker takes its lease to last this much longer."""
        most = self._leased_until.get(worker, 0) - self.world.now()
        self.require(lease_left <= most + 1, "a worker's lease ends before the node's", lease_left, most)

    def noted(self, grant, value):
        """A handler has been told that its note is committed."""
        task = self.tasks[grant.task_id]
        self.require([note.value for note in task.notes].count(value) == 1, "an answered note is stored", value, task)

    def ended(self, grant, report):
        self.world.note("handler end", grant.task_id, report.ending)
        if report.ending == "SUCCEEDED":
            self.returned[grant.task_id].add(bytes(report.result))
        elif report.ending == "RETRY" or (report.ending == "PERMANENT" and not grant.reconcile):
            self.cleared[grant.task_id] += 1

    def recovered(self, instance):
        """Recovering a workflow recovers its children too."""
        parent = self.instances.get(instance.origin.id)
        return self.asked["recover", instance.id] or (parent is not None and self.recovered(parent))

    def shown(self, view, asked_at):
        """A caller who asked at that time was shown this task or instance."""
        record = self.tasks.get(view["id"]) or self.instances.get(view["id"])
        self.require(record is not None, "acknowledged means committed", view)
        if record is None or (view["id"] in self.instances and self.recovered(record)):
            return
        if view["completed_at"] is None:
            self.require(self.finished_at.get(record.id, asked_at) >= asked_at, "no read is stale", view)
        else:
            value = json.loads(record.result if view["id"] in self.tasks else record.output)
            same = (record.state, value) == (view["state"], view.get("result", view.get("output")))
            self.require(same, "acknowledged means committed", view, record)

    def unfinished(self):
        return [each for each in (*self.tasks.values(), *self.instances.values()) if each.completed_at is None]
