"""Offers tasks at a set rate over plain HTTP, whatever the answers are."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count

from orbit_bench.faults.handlers import discard
from orbit_bench.rig.api import Api

BATCH = 500
CONNECTIONS = 64


@dataclass
class Flood:
    """`refusal_seconds` has the duration of each request that was refused, in whole or in part."""

    offered: int = 0
    accepted: int = 0
    refusal_seconds: list[float] = field(default_factory=list)
    unexpected_replies: list[str] = field(default_factory=list)


def flood(api: Api, queue: str, per_second: float, seconds: float) -> Flood:
    task = {"handler": discard.name, "queue_id": queue, "policy": {"safety": "IDEMPOTENT"}}
    body = json.dumps({"tasks": [task] * BATCH}).encode()
    began, batch_numbers, result, accepted = time.monotonic(), count(), Flood(), list[int]()

    def offer(_: int) -> None:
        while (due := max(began + next(batch_numbers) * BATCH / per_second, time.monotonic())) < began + seconds:
            time.sleep(max(0, due - time.monotonic()))
            reply = api.request("POST", "/v1/tasks/batch", body)
            accepted.append(taken := reply.body.count(b'"id"'))
            refused = reply.body.count(b'"RESOURCE_EXHAUSTED"')
            if refused:
                result.refusal_seconds.append(time.monotonic() - due)
            if not (taken + refused == BATCH or (reply.status == 429 and reply.headers["Retry-After"])):
                result.unexpected_replies.append(f"{reply.status} {reply.body[:200]!r}")

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(offer, range(CONNECTIONS)))
    result.offered, result.accepted = len(accepted) * BATCH, sum(accepted)
    return result
