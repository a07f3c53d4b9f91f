"""Runs many seeds on every core, or one with its whole trace."""

import argparse
import os
import sys
import time
from collections import Counter
from multiprocessing import Pool

from tests.simulation.run import simulate

MOST_SHOWN = 20


def outcome(seed):
    world = simulate(seed)
    return seed, world.violations[:1], world.counts


def replay(seed):
    world = simulate(seed, verbose=True)
    print(f"seed {seed} {'FAILED' if world.violations else 'passed'}, digest {world.digest:08x}")
    return bool(world.violations)


def sweep(seeds, processes):
    began, counts, failed = time.monotonic(), Counter(), []
    with Pool(processes) as pool:
        for seed, violations, counted in pool.imap(outcome, seeds, chunksize=10):
            counts += counted
            if violations:
                failed.append(seed)
                if len(failed) <= MOST_SHOWN:
                    print(f"seed {seed}: {violations[0][:200].splitlines()[0]}", flush=True)
    print(", ".join(f"{kind} {count:,}" for kind, count in sorted(counts.items())))
    verdict = f"FAILED: {len(failed):,} of" if failed else "PASSED: all"
    print(f"{verdict} {len(seeds):,} seeds from {seeds[0]}, in {time.monotonic() - began:.0f} s")
    print(f"Replay one with: make simulate SEED={(failed or seeds)[0]}")
    return bool(failed)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, help="replay only this one, and print its trace")
    options = parser.parse_args()
    if options.seed is not None:
        return replay(options.seed)
    if min(options.seeds, options.processes) < 1:
        parser.error("--seeds and --processes must be at least 1")
    return sweep(range(options.first, options.first + options.seeds), options.processes)


if __name__ == "__main__":
    sys.exit(main())
