"""Scenarios that cut or silence the links to MySQL and to workers."""

import time

from orbit_bench.faults.trial import TAKEOVER_SECONDS, Trial
from orbit_bench.rig.proxy import Proxy
from orbit_bench.rig.waiting import eventually

# The writer's time-out, a reader's, and a rebuild.
SILENCE_SECONDS = 12
CUTS = 5


def cut_database_link(trial: Trial) -> None:
    """Lose COMMITs and their replies, then cut the owner off from MySQL until the other node serves."""
    for _ in range(trial.scale.rounds):
        link = trial.stage.owner().database_link
        for cut in (Proxy.cut_before, Proxy.cut_after):
            with trial.fault("COMMIT cut", TAKEOVER_SECONDS):
                trial.require(cut(link, b"COMMIT").wait(60), "no COMMIT passed the proxy")
        with trial.fault("owner cut off", TAKEOVER_SECONDS):
            link.cut(refuse=True)
        link.restore()
        trial.stage.wait_until_whole()


def silence_database_link(trial: Trial) -> None:
    """Hold back the owner's traffic to MySQL until the other node serves, then deliver it late."""
    link = trial.stage.owner().database_link
    with trial.fault("owner's link silent", SILENCE_SECONDS):
        link.silence()
    link.restore()


def strand_database_link(trial: Trial) -> None:
    """Let nothing pass on the open connections to MySQL, and close none. New ones work."""
    with trial.fault("connections stranded", SILENCE_SECONDS):
        for side in trial.stage.sides:
            side.database_link.strand()


def cut_worker_link(trial: Trial) -> None:
    """Cut the workers' connections five times in three seconds, some of them during the handshake."""
    stage = trial.stage
    with trial.fault("connections cut", TAKEOVER_SECONDS):
        for number in range(CUTS):
            for side in stage.sides:
                if number % 2:
                    # TLS begins with this byte, and a plain handshake with GET.
                    side.worker_link.cut_after(b"\x16" if stage.tls else b"GET")
                side.worker_link.cut()
            time.sleep(trial.scale.rounds / CUTS)
    eventually(lambda: len(list(stage.api.items("/v1/workers"))) == len(stage.sides), what="one session a worker")


def silence_worker_link(trial: Trial) -> None:
    """Let nothing pass on the workers' open connections, and close none."""
    for _ in range(trial.scale.rounds):
        with trial.fault("connections stranded", TAKEOVER_SECONDS):
            for side in trial.stage.sides:
                side.worker_link.strand()
