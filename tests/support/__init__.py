"""What tests import. The fixtures are in `tests.support.databases` and `tests.support.processes`."""

from orbit_bench.rig.api import Api, Reply
from orbit_bench.rig.mysql import Mysqld, query
from orbit_bench.rig.node import Node, Tls, WorkerProcess, run, throwaway_tls
from orbit_bench.rig.process import Process, free_port
from orbit_bench.rig.proxy import Proxy
from orbit_bench.rig.waiting import eventually

__all__ = [
    "Api",
    "Mysqld",
    "Node",
    "Process",
    "Proxy",
    "Reply",
    "Tls",
    "WorkerProcess",
    "eventually",
    "free_port",
    "query",
    "run",
    "throwaway_tls",
]
