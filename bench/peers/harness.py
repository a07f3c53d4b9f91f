"""The workloads, shared by every peer. A peer_*.py supplies a client with these methods, sync or async:

open()                      connect
submit(payload)             submit one task; return a handle once the peer has acknowledged it
submit_batch(payloads)      the same for many (optional)
start_workflow(payload)     start a three-step workflow (optional)
roundtrip(payload)          submit one task and return its result
drain(handles)              wait until all are durably complete
last_completion(count)      the server's time of the last completion, where drain only watches the tail
results(handles)            every result, for checking after the timed window
"""

import asyncio
import base64
import inspect
import json
import math
import os
import signal
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

RUN = json.loads(os.environ["PEER_RUN"])
TUNE, PORTS = RUN["tune"], RUN["ports"]
POSTGRES = f"postgresql://bench@127.0.0.1:{PORTS['postgres']}/postgres?sslmode=disable&gssencmode=disable"
REDIS = f"redis://127.0.0.1:{PORTS['redis']}/0"
SUBMITTERS, BATCH, POLL = 32, 500, 0.025
POOL = ThreadPoolExecutor(SUBMITTERS)


async def call(function, *args):
    value = function(*args)
    return await value if inspect.isawaitable(value) else value


async def each(function, items):
    """Map function over items with 32 coroutines, or with 32 threads if it blocks."""
    out, todo = [None] * len(items), iter(list(enumerate(items)))

    async def coroutine():
        for index, item in todo:
            out[index] = await function(item)

    def thread():
        for index, item in todo:
            out[index] = function(item)

    loop, is_async = asyncio.get_running_loop(), inspect.iscoroutinefunction(function)
    await asyncio.gather(*(coroutine() if is_async else loop.run_in_executor(POOL, thread) for _ in range(SUBMITTERS)))
    return out


def payloads(count):
    run_id = uuid.uuid4().hex
    items = [{"run_id": run_id, "sequence": n, "duration_ms": 0} for n in range(count)]
    if TUNE["pad"]:
        for item in items:  # Random, so that no system gains by compressing or sharing it
            item["pad"] = base64.b64encode(os.urandom(TUNE["pad"] * 3 // 4)).decode()
    return items


class Echoes(list):
    """For peers that store no result: what a worker's handler saw, handed over after the timed window."""

    def serve(self):
        def dump():
            Path(f"{os.getpid()}.part").write_text(json.dumps(self))
            os.rename(f"{os.getpid()}.part", f"{os.getpid()}.echoes")

        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, dump)
        Path(f"{os.getpid()}.ready").touch()

    @staticmethod
    async def collect():
        echoes = {}
        for pid in RUN["pids"]["worker"]:
            while not Path(f"{pid}.ready").exists():
                await asyncio.sleep(POLL)
            os.kill(pid, signal.SIGUSR1)
            while not (path := Path(f"{pid}.echoes")).exists():
                await asyncio.sleep(POLL)
            echoes.update(json.loads(path.read_text()))
            path.unlink()
        return echoes


def usage():
    """CPU seconds and memory (PSS, so shared pages count once) per role, and the machine's busy CPU."""
    stats, tick = {}, os.sysconf("SC_CLK_TCK")
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            stats[int(path.name)] = (path / "stat").read_text().rpartition(")")[2].split()
    user, nice, system, _, _, irq, softirq, steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    cpu, memory = {"machine": (user + nice + system + irq + softirq + steal) / tick}, {}
    for role, roots in {**RUN["pids"], "producer": [os.getpid()]}.items():
        family, kilobytes = list(roots), 0
        for pid in family:
            family += [child for child, fields in stats.items() if int(fields[1]) == pid]
            with suppress(OSError, IndexError):
                kilobytes += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        cpu[role] = sum(int(v) for pid in family for v in stats[pid][11:15]) / tick
        memory[role] = round(kilobytes / 1024)
    return cpu, memory


def disk_flushes():
    """Cache flushes completed by every disk: evidence that the peer really calls fsync."""
    return sum(int(path.read_text().split()[15]) for path in Path("/sys/block").glob("*/stat"))


async def load(client, items):
    if RUN["workload"] == "tasks_batch":
        handles = []
        for start in range(0, len(items), BATCH):
            handles += await call(client.submit_batch, items[start : start + BATCH])
        return handles
    return await each(client.start_workflow if RUN["workload"] == "workflow" else client.submit, items)


def check(results, items):
    wrong = sum(result != item for result, item in zip(results, items, strict=True))
    if wrong:
        raise AssertionError(f"{wrong} of {len(items)} results are wrong or missing")


async def produce(client):
    await call(client.open)
    first = payloads(1)
    check([await call(client.roundtrip, first[0])], first)
    report = {"n": RUN["n"], "pss_mb_start": usage()[1]}
    items = payloads(RUN["n"])
    if RUN["workload"] == "latency":
        for item in payloads(20):
            await call(client.roundtrip, item)
        await asyncio.sleep(0.5)
        before, flushes, results, times = usage()[0], disk_flushes(), [], []
        for item in items:
            start = time.perf_counter()
            results.append(await call(client.roundtrip, item))
            times.append(time.perf_counter() - start)
        report["disk_flushes"] = disk_flushes() - flushes
        after, memory = usage()
        times.sort()
        report["seconds"] = round(sum(times), 3)
        for name, rank in (("p50_ms", 0.5), ("p99_ms", 0.99)):
            report[name] = round(times[math.ceil(rank * len(times)) - 1] * 1000, 2)
    else:
        warmup = payloads(128)
        await call(client.drain, await load(client, warmup))
        await asyncio.sleep(1 if TUNE["workers"] > 1 else 0.3)  # the other workers may still be starting
        before, flushes, start = usage()[0], disk_flushes(), time.time()
        handles = await load(client, items)
        submitted = time.time()
        await call(client.drain, handles)
        end = time.time()
        report["disk_flushes"] = disk_flushes() - flushes
        after, memory = usage()
        if hasattr(client, "last_completion"):
            last = await call(client.last_completion, len(items) + len(warmup))
            report["after_tail_s"] = round(max(0, last - end), 3)
            end = max(end, last)
        results = await call(client.results, handles)
        report.update(
            seconds=round(end - start, 3),
            per_s=round(len(items) / (end - start), 1),
            submit_per_s=round(len(items) / (submitted - start), 1),
        )
    check(results, items)
    cpu = {role: after[role] - before[role] for role in after}
    cpu["other"] = cpu.pop("machine") - sum(cpu.values())  # kernel threads and anyone else on the machine
    report.update(verified=len(items), pss_mb_end=memory, cpu_s={role: round(value, 2) for role, value in cpu.items()})
    Path(RUN["report"]).write_text(json.dumps(report))
    os._exit(0)  # orbit-bench stops the rest; do not wait for the clients' background threads


def main(client, worker, schema=None):
    try:
        from uvloop import run
    except ImportError:
        from asyncio import run
    if sys.argv[1] == "produce":
        return run(produce(client()))
    role = worker if sys.argv[1] == "worker" else schema
    return run(role()) if inspect.iscoroutinefunction(role) else role()
