"""Sockets: the listener, HTTP, workers' WebSockets, and forwarding to another node."""
