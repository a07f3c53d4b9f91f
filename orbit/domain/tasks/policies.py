"""A handler owns its policy. Workers declare it, a caller's options amend it, and no caller makes it less safe.

A task gets its policy at admission. If no worker has declared its handler by then, it gets it before its first attempt.
After that its budgets never change, and its safety only from IDEMPOTENT to RECONCILE_ONLY.
"""

from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from orbit.domain.base import Record
from orbit.domain.tasks.records import FrozenPolicy, Spec, Task, handler_key, handler_of
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.tasks import DEFAULT_POLICY, Policy
from orbit_sdk.wire.worker import Hello

MOST_DECLARATIONS = 10_000
NOT_REPEATED = Failure(
    "NOT_IDEMPOTENT", "an earlier attempt may have had its effect, and the handler does not declare itself IDEMPOTENT"
)


class Declaration(Record, frozen=True):
    """One worker's policies, by `handler_key`, on its queues. `id` is a digest, and the highest `rank` wins."""

    queues: tuple[str, ...]
    policies: dict[str, Policy]
    rank: int = 0

    def overlaps(self, other: "Declaration") -> bool:
        return not self.policies.keys().isdisjoint(other.policies) and not set(self.queues).isdisjoint(other.queues)


def declaration_of(hello: Hello) -> Declaration | None:
    policies = {handler_key(each.name, each.version): each.policy for each in hello.handlers if each.policy is not None}
    if not policies:
        return None
    queues = tuple(sorted(set(hello.queues)))
    digest = sha256(msgspec.json.encode((queues, policies), order="sorted")).hexdigest()[:32]
    return Declaration(digest, queues, policies)


class Declarations:
    """What workers have declared. It outlasts them, so that a submit gets the same policy while none is connected."""

    def __init__(self) -> None:
        self.connected: dict[str, Declaration] = {}  # By worker id
        self._all: dict[str, Declaration] = {}  # Oldest first
        self._by_queue: dict[str, list[Declaration]] = {}  # Newest first

    def find(self, queue: str, handler: str, version: int) -> Policy | None:
        for declaration in self._by_queue.get(queue, ()):
            if (policy := declaration.policies.get(handler_key(handler, version))) is not None:
                return policy
        return None

    def connected_handlers(self, queue: str, version: int, prefix: str) -> set[str]:
        start = handler_key(prefix, version)
        declared = {each.id: each for each in self.connected.values() if queue in each.queues}.values()
        return {handler_of(key)[0] for each in declared for key in each.policies if key.startswith(start)}

    def of_task(self, spec: Spec) -> Policy | None:
        return self.find(spec.queue, spec.handler, spec.version)

    def of_worker(self, worker_id: str, spec: Spec) -> Policy | None:
        declaration = self.connected.get(worker_id)
        return None if declaration is None else declaration.policies.get(handler_key(spec.handler, spec.version))


class EditableDeclarations(Declarations):
    def is_newest(self, declaration: Declaration) -> bool:
        return declaration.id in self._all and all(
            self._by_queue[queue][0].id == declaration.id for queue in declaration.queues
        )

    def add(self, declaration: Declaration) -> tuple[Declaration, list[str]]:
        """Makes it the newest. Gives the record to store, and the ids of those that are no longer needed."""
        newest = next(reversed(self._all.values()), None)
        added = replace(declaration, rank=max(declaration.rank, newest.rank + 1 if newest else 1))
        queues = set(added.queues)
        neighbours = {old.id: old for queue in added.queues for old in self._by_queue.get(queue, ())}
        dropped = [
            old
            for old in neighbours.values()
            if queues.issuperset(old.queues) and old.policies.keys() <= added.policies.keys()
        ]
        if not dropped and len(self._all) >= MOST_DECLARATIONS:
            dropped = [next(iter(self._all.values()))]
        for old in dropped:
            del self._all[old.id]
            for queue in old.queues:
                self._by_queue[queue].remove(old)
        self._all[added.id] = added
        for queue in added.queues:
            self._by_queue.setdefault(queue, []).insert(0, added)
        return added, sorted(old.id for old in dropped if old.id != added.id)


@lru_cache(maxsize=1024)
def freeze(declared: Policy | None, asked: Policy, presumed_safe: bool) -> FrozenPolicy:
    policy: Any = DEFAULT_POLICY.amended(declared or Policy()).amended(asked)  # Every field has a value now.
    if declared is None:
        safe = presumed_safe or asked.safety == "IDEMPOTENT"
    else:
        safe = _allows_repeats(declared, presumed_safe)
    return FrozenPolicy(
        safe and asked.safety != "RECONCILE_ONLY",
        policy.max_attempts,
        policy.attempt_timeout_ms,
        policy.total_timeout_ms,
        policy.backoff.initial_ms,
        policy.backoff.factor,
        policy.backoff.max_ms,
        policy.reconcile_after_ms,
    )


def adopt(task: Task, declared: Policy | None) -> Task:
    """Gives a task that has not run the policy that it was admitted without."""
    spec = task.spec
    if not spec.provisional or declared is None or task.attempt_count or task.state != "QUEUED":
        return task
    policy = freeze(declared, spec.asked or Policy(), spec.presumed_safe)
    return replace(task, spec=replace(spec, policy=policy, provisional=False))


def enforce(task: Task, newest: Policy | None, workers_own: Policy | None) -> Task:
    """Applies what is declared to a task that is about to start. The two differ during a rolling deploy."""
    task = adopt(task, workers_own or newest)
    spec = task.spec
    if not spec.policy.idempotent or task.state != "QUEUED":
        return task
    # Format 1 did not mark polls and deliveries, so any task that could be one counts.
    presumed = spec.presumed_safe or (spec.asked is None and spec.origin.kind in ("workflow", "subscription"))
    # A worker that declares nothing may have other code than the one that did, so then only the caller's word counts.
    vouched_for = workers_own is not None or presumed or spec.asked is None or spec.asked.safety == "IDEMPOTENT"
    if vouched_for and _allows_repeats(newest, presumed) and _allows_repeats(workers_own, presumed):
        return task
    task = replace(task, spec=replace(spec, policy=replace(spec.policy, idempotent=False)))
    last_error = task.attempt and task.attempt.error
    if task.uncertain or (task.attempt_count and not (last_error and last_error.code == "RETRY")):
        return replace(task, state="RECONCILING", uncertain=True, error=NOT_REPEATED)
    return task


def _allows_repeats(declared: Policy | None, presumed_safe: bool) -> bool:
    return declared is None or declared.safety == "IDEMPOTENT" or (declared.safety is None and presumed_safe)
