"""The requests of an open console and a metrics scraper, at their pace, without the cost of a browser."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import click

from orbit_bench.rig.api import Api

# Each path, and the seconds between its requests. These are the console's two busiest pages, "Queues" and
# "Needs attention", taken together, so they ask a little more than any one tab does.
POLLS = (
    ("/v1/queues?limit=100", 3),
    ("/v1/holdups?limit=100", 3),
    ("/v1/tallies?span=day", 10),
    ("/v1/tasks/failures?limit=100", 10),
    ("/v1/workflows?needs_attention=true&limit=25", 10),
    ("/v1/workflows/failures?limit=100", 10),
    ("/v1/quarantine?limit=100", 10),
    ("/metrics", 15),
)


@contextmanager
def open_consoles(api: Api, count: int) -> Iterator[None]:
    """Raises at the end if a request was refused, since a refusal costs the node less than an answer."""
    stop = Event()

    def poll(path: str, seconds: float) -> None:
        while (status := api.request("GET", path).status) == 200:
            if stop.wait(seconds):
                return
        raise click.ClickException(f"{path} gave {status}")

    with ThreadPoolExecutor(len(POLLS) * max(count, 1)) as pool:
        polls = [pool.submit(poll, *each) for each in POLLS * count]
        try:
            yield
        finally:
            stop.set()
    for each in polls:
        each.result()
