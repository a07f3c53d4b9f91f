"""What a developer's own machine needs: the SDK and `orbit.testing` work with nothing that only POSIX has."""

import subprocess
import sys

from orbit_bench.rig.process import environment

# The standard library and Trio choose their own ways by platform, so they are imported before anything is hidden.
WITHOUT_POSIX = """
import asyncio, concurrent.futures.process, multiprocessing.pool, os, select, selectors, signal, socket, sys, time
import sysconfig, trio, uuid, zoneinfo

sys.modules.update(dict.fromkeys("_posixsubprocess fcntl grp posix pty pwd resource syslog termios tty".split()))
for module, names in {
    os: "fork forkpty register_at_fork posix_spawn posix_spawnp killpg setsid getsid getuid geteuid pread pwrite"
    " uname sysconf sched_getaffinity WNOHANG",
    signal: "SIGKILL SIGHUP SIGALRM SIGCHLD SIGUSR1 SIGSTOP alarm setitimer pthread_sigmask",
    time: "CLOCK_BOOTTIME CLOCK_MONOTONIC clock_gettime clock_gettime_ns tzset",
    select: "poll",
    selectors: "PollSelector EpollSelector",
    socket: "MSG_DONTWAIT SO_REUSEPORT SCM_RIGHTS",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
os.process_cpu_count = os.cpu_count  # As Python 3.13 and later have it on Windows.

import orbit.testing.plugin, orbit_sdk.outbox
from orbit.testing import Harness
from orbit_sdk import App, AsyncClient, Client, current_task

app = App()

@app.task(isolated=True)
def double(number: int) -> int:
    current_task().note(number)
    return 2 * number

@app.task
async def halve(number: int) -> int:
    return await asyncio.to_thread(lambda: number // 2)

with Harness(app) as orbit:
    assert [orbit.client.submit(task, 4).result() for task in (double, halve)] == [8, 2]

async def submit():
    async with AsyncClient() as client:
        await client.submit(halve, 2)

asyncio.run(submit())
with Client() as client:
    assert client.submit(double, 1).id != client.submit(double, 2).id
"""


def test_clients_and_the_harness_need_no_posix(desk):
    env = environment(desk.node.client_env | desk.env)
    subprocess.run([sys.executable, "-c", WITHOUT_POSIX], env=env, check=True)
