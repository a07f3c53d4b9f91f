"""A worker's connection. As on TCP, frames keep their order, and are lost only with all that follow them."""

from functools import partial

from orbit.testing.connection import MemoryConnection


class Pipe:
    """One direction. A `silent` one loses everything, and nothing arrives before `clear_at`."""

    def __init__(self, world, process):
        self._world, self._process = world, process
        self.clear_at = 0
        self.silent = False

    def carry(self, arrive, *arguments):
        if not self.silent:
            scheduler = self._world.scheduler
            self.clear_at = max(self.clear_at, scheduler.now() + self._world.latency())
            arrival = partial(self._process.enter, partial(arrive, *arguments))
            scheduler.call_later(self.clear_at - scheduler.now(), arrival)


class Connection:
    """Puts a faulty network between a worker and the node's end of its connection."""

    def __init__(self, worker, host, admitted, hello):
        self.up, self.down = Pipe(worker.world, host.process), Pipe(worker.world, worker.process)
        self._worker, self._host = worker, host
        self._node_end = MemoryConnection(host.process, self._to_worker)
        host.connections[self] = self.cut
        self.up.carry(self._node_end.attach, *admitted, hello)

    def send(self, frame):
        self.up.carry(self._node_end.receive, frame)

    def hang_up(self):
        self.up.carry(self._node_end.hang_up)
        self.up.carry(self._host.connections.pop, self, None)

    def cut(self):
        self.hang_up()
        self.down.carry(self._worker.receive, self, None)
        self.up.silent = self.down.silent = True

    def _to_worker(self, _, frame):
        self._worker.tenant.witness.sent(self._worker, frame)
        self.down.carry(self._worker.receive, self, frame)
