"""Orbit: a durable task queue (Pulse) and workflow engine (Weave)."""
