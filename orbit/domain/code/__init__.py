"""Instances whose workflow is code, which a worker runs. `orbit_sdk.wire.code` has the protocol and its words.

Each call of the code becomes a step like a graph's, so the interpreter starts, stops, times and compensates it. Once
the code has seen its outcome, the step leaves the instance for its history.
"""
