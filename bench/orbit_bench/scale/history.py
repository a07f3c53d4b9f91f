"""A history of orders of which one in twenty has failed, and the requests with which people look into it."""

from collections.abc import Callable

from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale.timing import expect, seconds, submit, task, wait_until_stored
from orbit_sdk import Client

FAILING_EVERY = 20
REPEATS = 11


def failures_among(count: int) -> int:
    return len(range(0, count, FAILING_EVERY))


def run_orders(client: Client, count: int) -> None:
    """Order N has the business key `order-N` and the idempotency key `charge-N`."""
    orders = (
        task(
            number,
            "echo" if number % FAILING_EVERY else "decline",
            business_key=f"order-{number}",
            idempotency_key=f"charge-{number}",
        )
        for number in range(count)
    )
    submit(client, orders)
    eventually(lambda: (counts := client.get_queue().counts).succeeded + counts.failed == count, 3600)
    wait_until_stored(client)


def checked_ms(request: Callable[[], object], wanted: object, what: str) -> float:
    """The median time of a request, each of whose answers must be `wanted`."""
    return 1000 * seconds(lambda: expect(request(), wanted, what), REPEATS)


def search_ms(deployment: Deployment, key: str, matches: int = 1) -> float:
    return checked_ms(lambda: len(deployment.api.get("/v1/search", q=key)["matched_by"]), matches, f"matches of {key}")


def failure_groups_ms(deployment: Deployment, count: int) -> float:
    def grouped() -> int:
        return sum(group["count"] for group in deployment.api.get("/v1/tasks/failures")["items"])

    return checked_ms(grouped, failures_among(count), "grouped failures")


def needs_attention_ms(deployment: Deployment, count: int) -> float:
    def listed() -> int:
        return len(deployment.api.get("/v1/tasks", needs_attention="true", limit=100)["items"])

    return checked_ms(listed, min(100, failures_among(count)), "listed failures")
