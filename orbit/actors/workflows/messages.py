"""Messages to the actors of this folder, in the order in which a workflow meets them."""

from typing import Generic, Literal, TypeVar

from orbit.actors.runtime.messages import Ask, Message
from orbit.domain.access import Guard, Operator, Token
from orbit.domain.base import Ended, Origin, Refused
from orbit.domain.definitions.library import Started
from orbit.domain.workflows.records import Instance, Order, Published, Signal, Withdrawal
from orbit_sdk.wire.common import Cause
from orbit_sdk.wire.definitions import Definition
from orbit_sdk.wire.tasks import SubmitTask
from orbit_sdk.wire.workflows import DismissWorkflow, Recover, SendSignal, StartWorkflow

R = TypeVar("R")

# An instance, its input, and whether it is new.
Start = tuple[Instance, bytes, bool] | Refused

# To `definitions`


class Publish(Ask[tuple[Published, bool]], frozen=True):
    """From a route, to store a version. The reply also tells whether it is new."""

    definition: Definition
    token: Token
    by: Operator
    current: bool = True

    def weight(self) -> int:
        return len(self.definition.steps) + 1


class ListDefinitions(Ask[list[Published]], frozen=True):
    """From a route, for every version that the token may see."""

    token: Token


class FindDefinition(Ask[Published], frozen=True):
    """From a route, for one version, by default the current one."""

    name: str
    version: int | None


class StartInstances(Ask[list[Start]], frozen=True):
    """From a route, to make instances, or to find those that their idempotency keys have made."""

    requests: tuple[StartWorkflow, ...]
    token: Token

    def weight(self) -> int:
        return 3 * len(self.requests)


# To `workflow`, the parent of the instances


class Open(Message, frozen=True):
    """From `definitions`, `schedule` or a parent instance: give each of these new instances an actor."""

    instances: tuple[Started, ...]


class Orders(Message, frozen=True):
    """From an instance, to pause, resume, cancel or recover its children, which may not be in memory."""

    orders: tuple[tuple[str, Order], ...]


class Address(Ask[R], Generic[R], frozen=True):
    """From a route, to ask an instance that may have to be loaded first."""

    id: str
    message: Ask[R]


class InstanceStatus(Message, frozen=True):
    """From an instance, when any of this changes, so that it is woken in time and evicted when it can be."""

    id: str
    wake_at: int | None = None
    full_queues: tuple[str, ...] = ()  # It waits for room in these
    finished: bool = False
    fetching: bool = False  # It is reading items, and must stay in memory
    broken: bool = False  # It is on its way to quarantine
    blocked: bool = False  # It waits for a worker with other code
    version: int = 0
    stuck: bool | None = False  # An undo has failed, and waits for a person. None is never sent.


class CountTroubled(Ask[tuple[int, int]], frozen=True):
    """From the metrics, for how many instances are blocked, and how many have a stuck compensation."""


class WithdrawTasks(Message, frozen=True):
    """From an instance that no longer wants these tasks: have them cancelled, even if the node restarts first."""

    id: str
    withdrawal: Withdrawal


class RunErrand(Message, frozen=True):
    """From an instance whose code starts another, or signals the `receiver`. It may use the queues in `reach`."""

    origin: Origin
    request: SubmitTask | StartWorkflow | SendSignal
    receiver: str | None
    reach: Guard


class SignalOrStart(Ask[tuple[Signal, bool]], frozen=True):
    """From a route, with a signal for the instance that has the start's business key. The reply tells if it is new."""

    start: StartWorkflow
    signal: SendSignal
    token: Token

    def weight(self) -> int:
        return 10


class WorkersChanged(Message, frozen=True):
    """From `workers`, when other code has connected or some has gone: a blocked instance may now go on."""


class Reinstate(Message, frozen=True):
    """From `quarantine`, which has released this instance: load it afresh."""

    id: str


# To an instance


class Advance(Message, frozen=True):
    """From `workflow`: take in these endings and orders, then do whatever is due."""

    endings: tuple[Ended, ...] = ()
    orders: tuple[Order, ...] = ()
    has_more: bool = False  # More of its inbox follows, so nothing that is due may happen yet


class Undelivered(Message, frozen=True):
    """From a broken instance back to `workflow`: keep this in the inbox until it is released."""

    id: str
    message: Advance


class DeliverSignal(Ask[tuple[Signal, bool]], frozen=True):
    """From a route, with a caller's signal. The reply also tells whether it is new."""

    request: SendSignal
    sender: str
    start: bytes | None = None  # Of a successor, if the instance ends without reading it


class ControlInstance(Ask[Instance], frozen=True):
    """From a route, with an operator's command."""

    action: Order | Recover | DismissWorkflow | Literal["resolve"]
    by: Operator


class CheckChild(Ask[Origin], frozen=True):
    """From a route, before it recovers a child with this origin. Refuses, or gives this instance's own origin."""

    origin: Origin


class ExplainInstance(Ask[list[Cause]], frozen=True):
    """From a route, to learn what the instance waits for."""


class Weigh(Ask[int], frozen=True):
    """From `workflow`, which limits its children's memory, for about how many bytes the instance holds."""
