"""Every decision of the worker protocol, with no I/O. Start with `machine.py`."""
