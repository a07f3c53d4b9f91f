from orbit_bench.rig.deployment import Deployment
from tests.bounds import stalled
from tests.support import eventually

LARGE = {"input": "x" * 1_000_000, "policy": {"safety": "IDEMPOTENT"}}


def test_a_worker_that_does_not_read_is_granted_few_large_inputs_and_holds_up_no_other(tmp_path):
    def running(handler):
        return sum(1 for _ in orbit.api.items("/v1/tasks", handler=handler, state="RUNNING"))

    with Deployment(tmp_path) as orbit:
        node = orbit.dev()
        for handler in ("slow", "slow", "slow", "slow", "other"):
            orbit.api.post("/v1/tasks/batch", {"tasks": [{"handler": handler, **LARGE}] * 9})

        with stalled.worker(node, "slow"):
            eventually(lambda: running("slow"))
            with stalled.worker(node, "other"):
                eventually(lambda: running("other") == 9)
            assert running("slow") <= 18

        # What was never granted is free for the next worker.
        eventually(lambda: orbit.api.get("/v1/queues/default")["counts"]["ready"] >= 18)
