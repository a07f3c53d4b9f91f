"""Runs `isolated` handlers in child processes: `pool.py` and `child.py` in the worker, `child_process.py` in each."""
