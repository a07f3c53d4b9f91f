"""What a caller is told when the node, and not a rule, fails a request."""

import logging

from orbit.actors.runtime.messages import Overloaded, Stopped
from orbit.domain.base import Refused
from orbit.store.sql import StoreError

log = logging.getLogger(__name__)

UNKNOWN = "the outcome may be unknown: repeat the request, with the same idempotency key if it has one"


class Moved(Refused):
    """The namespace changed hands or restarted under a request. A repeat may come at once, and will wait."""

    retry_after = 0

    def __init__(self, message: str) -> None:
        super().__init__("UNAVAILABLE", message)


class Misdirected(Moved):
    """A forwarded request came to a node that does not own its namespace, and nothing was done."""


def as_refusal(error: Exception, request_id: str) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, Overloaded):
        return Refused("RESOURCE_EXHAUSTED", "the node is overloaded, and did nothing: retry after a pause")
    if isinstance(error, Stopped):
        return Moved(f"the namespace restarted, so {UNKNOWN}")
    if isinstance(error, StoreError):
        return Refused("UNAVAILABLE", f"the database failed ({error}), so {UNKNOWN}")
    log.error("a request failed", exc_info=error, extra={"request_id": request_id})
    return Refused("UNAVAILABLE", f"the node failed and logged why, so {UNKNOWN}")
