"""The scenarios. Each public function of these modules is one, and its docstring is its line in `--list`."""

from inspect import isfunction

from orbit_bench.faults.run import Scenario
from orbit_bench.faults.scenarios import database, group_replication, links, pressure, processes, soak

SCENARIOS: dict[str, Scenario] = {
    name.replace("_", "-"): member
    for module in (processes, links, database, group_replication, pressure, soak)
    for name, member in vars(module).items()
    if isfunction(member) and member.__module__ == module.__name__ and not name.startswith("_")
}
