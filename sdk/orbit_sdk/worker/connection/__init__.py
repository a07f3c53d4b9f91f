"""Moves the protocol's frames over a WebSocket to a node."""
