"""What a route's handler works with."""

from typing import TypeVar

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceHandle
from orbit.actors.node.state import NodeState, Ownership
from orbit.actors.runtime.actor import Ref, ask
from orbit.actors.runtime.messages import Ask
from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.supervisor import Supervisor
from orbit.domain.access import Operator, Token
from orbit.domain.base import Origin
from orbit.domain.settings import no_such_queue
from orbit.net.api.merging import Merger
from orbit.net.api.metrics.scrape import Metrics
from orbit.net.http import Request
from orbit_sdk.wire.tasks import SubmitTask
from orbit_sdk.wire.workflows import StartWorkflow

T = TypeVar("T")
Work = TypeVar("Work", SubmitTask, StartWorkflow)


class OpenCall:
    """A request that needs no token."""

    __slots__ = ("id", "node_state", "request", "root", "status")

    def __init__(self, node_state: NodeState, root: Supervisor, request: Request, request_id: str, status: int) -> None:
        self.node_state, self.root, self.request, self.id, self.status = node_state, root, request, request_id, status


class TokenCall(OpenCall):
    __slots__ = ("token",)

    token: Token

    def operator(self, reason: str | None = None) -> Operator:
        return Operator(self.token.id, self.token.name, self.id, reason)


class NodeCall(TokenCall):
    """A request about the node, with a valid token whose namespace need not be serving."""

    __slots__ = ("inspector", "metrics", "ownership")

    inspector: Ref
    metrics: Metrics
    ownership: Ownership

    def inspect(self, message: Ask[T]) -> Promise[T]:
        return ask(self.inspector, message)


class Call(TokenCall):
    """A request with a valid token, on the node that owns its namespace."""

    __slots__ = ("context", "merger")

    context: NamespaceHandle
    merger: Merger

    @property
    def origin(self) -> Origin:
        return Origin("caller", self.token.id)

    def traced(self, *requests: Work) -> tuple[Work, ...]:
        """Gives the `traceparent` header to those that have none of their own."""
        header = self.request.headers.get(b"traceparent")
        if header is None:
            return requests
        traceparent = header[:255].decode("ascii", "ignore") or None
        return tuple(each if each.traceparent else replace(each, traceparent=traceparent) for each in requests)

    def ask(self, actor: str, message: Ask[T]) -> Promise[T]:
        return ask(self.context.refs[actor], message)

    def read(self, message: Ask[T]) -> Promise[T]:
        return ask(self.context.refs["reads"], message)

    def queue(self, name: str) -> Ref:
        self.token.require_queues(name)
        if name not in self.context.queues:
            raise no_such_queue(name)
        return self.context.queues[name]
