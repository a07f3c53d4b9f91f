"""Finding work and clearing failures."""

from functools import partial

from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale import history
from orbit_bench.scale.cases.common import case, start
from orbit_bench.scale.timing import expect, seconds, submit, task
from orbit_sdk import Client

ORDERS = (2000, 20_000)


def failed(deployment: Deployment, count: int) -> Client:
    client = start(deployment)
    submit(client, (task(number, "decline") for number in range(count)))
    eventually(lambda: client.get_queue().counts.failed == count, 600)
    return client


@case("A search by business key among this many tasks", "ms", *ORDERS)
def search(deployment: Deployment, count: int) -> float:
    history.run_orders(start(deployment), count)
    return history.search_ms(deployment, f"order-{count // 2}")


@case("The failure groups of this many tasks, of which 5% failed", "ms", *ORDERS)
def failure_groups(deployment: Deployment, count: int) -> float:
    history.run_orders(start(deployment), count)
    return history.failure_groups_ms(deployment, count)


@case("A page of 100 that need attention, from this many tasks of which 5% failed", "ms", *ORDERS)
def needs_attention(deployment: Deployment, count: int) -> float:
    history.run_orders(start(deployment), count)
    return history.needs_attention_ms(deployment, count)


@case("A scan of this many tasks for a text", "tasks/s", *ORDERS)
def text_scan(deployment: Deployment, count: int) -> float:
    history.run_orders(client := start(deployment), count)
    return count / seconds(lambda: expect(len(list(client.list_tasks(text="order 0 is"))), 1, "matches"))


@case("The day's tallies after this many tasks", "ms", *ORDERS)
def tallies(deployment: Deployment, count: int) -> float:
    history.run_orders(client := start(deployment), count)

    def tallied() -> int:
        return sum(bucket.succeeded + bucket.failed for bucket in client.get_tallies().buckets)

    return history.checked_ms(tallied, count, "tallied tasks")


@case("A bulk retry of this many failures", "tasks/s", 500, 5000)
def bulk_retry(deployment: Deployment, count: int) -> float:
    client = failed(deployment, count)
    client.update_queue("default", paused=True)
    retry = partial(client.retry_tasks, needs_attention=True)
    return count / seconds(lambda: expect(len(retry().task_ids), count, "retried tasks"))


@case("A bulk dismissal of this many failures", "tasks/s", 500, 5000)
def bulk_dismiss(deployment: Deployment, count: int) -> float:
    dismiss = partial(failed(deployment, count).dismiss_tasks, needs_attention=True)
    return count / seconds(lambda: expect(len(dismiss().task_ids), count, "dismissed tasks"))
