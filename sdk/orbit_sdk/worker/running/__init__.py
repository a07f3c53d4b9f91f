"""Runs handlers, on threads and on an event loop, and turns how they end into reports."""
