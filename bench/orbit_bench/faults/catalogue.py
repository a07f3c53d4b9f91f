"""The scenarios by name."""

from orbit_bench.faults import database, links, pressure, processes, soak
from orbit_bench.faults.trial import Scenario

SCENARIOS: dict[str, Scenario] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        processes.kill_node,
        processes.freeze_node,
        processes.rolling_restart,
        processes.restart_workers,
        processes.kill_actor,
        processes.kill_worker,
        processes.freeze_worker,
        links.cut_database_link,
        links.silence_database_link,
        links.strand_database_link,
        links.cut_worker_link,
        links.silence_worker_link,
        database.kill_mysql,
        database.freeze_mysql,
        database.promote_replica,
        database.lose_primary,
        database.restore_backup,
        pressure.reconnect_storm,
        pressure.slow_reader,
        pressure.overload,
        soak.soak,
    )
}
