"""One node's registry, and the page that a namespace's token gets from it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from orbit.actors.node.messages import GetStates
from orbit.actors.node.state import NodeState, Ownership
from orbit.actors.runtime.actor import Ref, ask
from orbit.actors.runtime.messages import Stopped
from orbit.actors.runtime.scheduler import SECOND
from orbit.actors.storage.group_commit import Commit
from orbit.domain.memory import IN_MOTION
from orbit.net.api.metrics.families import Families
from orbit.net.api.metrics.work import QueueLabels, measure_work
from orbit_sdk.wire.node import NamespaceState

COMMIT_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
BATCH_BYTES = tuple(256 << 2 * step for step in range(8))


class History:
    """What is remembered of a namespace from one scrape to the next."""

    def __init__(self, ownership: Ownership) -> None:
        def histogram(name: str, description: str, buckets: Iterable[float]) -> Histogram:
            return Histogram(name, description, ["namespace"], registry=None, buckets=list(buckets))

        self.labels = QueueLabels()
        self._histograms = (
            histogram("orbit_commit_seconds", "How long a batch took to commit.", COMMIT_SECONDS),
            histogram("orbit_commit_bytes", "The size of a batch.", BATCH_BYTES),
        )
        self._seconds, self._bytes = (each.labels(ownership.name) for each in self._histograms)

    def observe(self, commit: Commit) -> None:
        self._seconds.observe(commit.duration / SECOND)
        self._bytes.observe(commit.size)

    def collect(self) -> Iterator[Metric]:
        for histogram in self._histograms:
            for family in histogram.collect():
                family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
                yield family


class Metrics:
    def __init__(self, node_state: NodeState, inspector: Ref) -> None:
        self._node_state, self._inspector = node_state, inspector
        self._registry = CollectorRegistry()
        self._histories: dict[Ownership, History] = {}
        ProcessCollector(registry=self._registry)
        node_state.commit_observers.append(lambda ownership, commit: self._history(ownership).observe(commit))

    async def scrape(self, ownership: Ownership) -> bytes:
        """Other namespaces are counted and never named. This one's work shows only on the node that serves it."""
        node_state, history = self._node_state, self._history(ownership)
        work = Families(namespace=ownership.name)
        if ownership.context is not None:
            with suppress(Stopped):  # It restarted meanwhile, which the other metrics show.
                work = await measure_work(ownership.context, history.labels)
        states, restarts = await ask(self._inspector, GetStates(ownership.id))
        node, counts = Families(), Counter(states.values())
        node.add("orbit_node_ready", node_state.is_ready())
        node.add("orbit_node_clock_alarm", node_state.clock_alarm)
        node.add("orbit_database_commit_seconds", node_state.commit_time / SECOND)
        node.add("orbit_database_read_seconds", node_state.round_trip / SECOND)
        contexts = (each.context for each in node_state.ownerships.values())
        node.add("orbit_node_memory_for_waiting_bytes", node_state.memory - IN_MOTION)
        node.add("orbit_node_memory_waiting_bytes", sum(context.memory_use() for context in contexts if context))
        for kind, count in node_state.forwarded.items():
            node.add("orbit_node_forwarded_total", count, kind=kind)
        for state in get_args(NamespaceState):
            node.add("orbit_node_namespaces", counts[state], state=state)
            node.add("orbit_namespace_state", states.get(ownership.id) == state, namespace=ownership.name, state=state)
        for actor, count in restarts.items():
            node.add("orbit_actor_restarts_total", count, actor=actor)
        parts: list[Collector] = [self._registry, node, history, work]
        return b"".join(generate_latest(part) for part in parts)

    def _history(self, ownership: Ownership) -> History:
        if ownership not in self._histories:
            self._histories[ownership] = History(ownership)
        return self._histories[ownership]
