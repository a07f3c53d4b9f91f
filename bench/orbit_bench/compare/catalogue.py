"""The systems that are measured, at which version and with which settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

Settings = Mapping[str, int | float | str]

WORKLOADS = ("tasks_single", "tasks_batch", "latency", "workflow")

UVLOOP = "uvloop==0.24.0"
REDIS = ("redis==8.2.1", "hiredis==3.5.0")


@dataclass(frozen=True)
class System:
    """`sizes` follows WORKLOADS, with None where it has no such feature. `tuning` overrides `settings` by workload."""

    driver: str
    server: str
    packages: tuple[str, ...]
    sizes: tuple[int | None, ...]
    settings: Settings
    tuning: Mapping[str, Settings] = field(default_factory=dict)

    @property
    def defaults(self) -> Settings:
        return {"pad": 0, **self.settings}

    def size(self, workload: str) -> int | None:
        return self.sizes[WORKLOADS.index(workload)]

    def settings_for(self, workload: str, overrides: Settings) -> Settings:
        settings = {**self.defaults, **self.tuning.get(workload, {})}
        return {name: type(value)(overrides.get(name, value)) for name, value in settings.items()}


_PGQUEUER = System(
    "pgqueuer",
    "postgres",
    ("pgqueuer==1.6.0", "asyncpg==0.32.0", UVLOOP),
    (9000, 40000, 200, None),
    {"workers": 1, "batch": 100, "in_flight": 0, "connections": 4, "results": 0},
    {"latency": {"batch": 1}},
)

SYSTEMS = {
    "orbit": System(
        "orbit",
        "orbit",
        (),
        (18000, 50000, 200, 6000),
        {"workers": 1, "capacity": 1000, "safety": "IDEMPOTENT", "merge": 1, "style": "graph"},
    ),
    "restate": System(
        "restate",
        "restate",
        ("restate-sdk==1.5.5", "granian==3.0.0", "aiohttp==3.14.5", UVLOOP),
        (6500, 18000, 200, 3500),
        {"workers": 1, "partitions": 1, "invocations": 256, "journal": "0s"},
        {"tasks_batch": {"partitions": 2, "invocations": 24000}},
    ),
    "pgqueuer": _PGQUEUER,
    "pgqueuer-results": replace(
        _PGQUEUER, sizes=(6500, 18000, 200, None), settings={**_PGQUEUER.settings, "results": 1, "in_flight": 400}
    ),
    "dramatiq": System(
        "dramatiq",
        "redis",
        ("dramatiq==2.2.1", *REDIS),
        (9500, None, 200, 3000),
        {"workers": 2, "threads": 4, "poll_ms": 100},
        {"latency": {"workers": 1, "poll_ms": 2}},
    ),
    "celery": System(
        "celery",
        "redis",
        ("celery==5.7.0", *REDIS),
        (3500, 3500, 200, 1300),
        {"workers": 3, "pool": "solo", "concurrency": 1, "prefetch": 64},
        {"latency": {"workers": 1}},
    ),
    "dbos": System(
        "dbos",
        "postgres",
        ("dbos==3.9.0", UVLOOP),
        (2800, 3500, 200, 1100),
        {"workers": 1, "concurrency": 0, "poll": 0.1, "direct": 0},
        {
            "tasks_batch": {"workers": 2, "concurrency": 64, "poll": 0.01},
            "latency": {"poll": 0.001},
            "workflow": {"concurrency": 64, "poll": 0.01},
        },
    ),
    "procrastinate": System(
        "procrastinate",
        "postgres",
        ("procrastinate==3.10.0", "psycopg[binary]==3.3.11", UVLOOP),
        (3500, 4600, 200, None),
        {"workers": 2, "concurrency": 8, "results": 0},
        {"latency": {"workers": 1}},
    ),
    "temporal": System(
        "temporal",
        "temporal",
        ("temporalio==1.38.0", UVLOOP),
        (500, None, 200, 180),
        {"workers": 1, "pollers": 16, "local": 0, "poll_rps": 2000},
    ),
}
