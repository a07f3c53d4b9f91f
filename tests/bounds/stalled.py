"""Callers and workers that stop in the middle."""

import json
import os
import socket

from wsproto import ConnectionType, WSConnection
from wsproto.events import Request, TextMessage


def connect(node):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", node.port))
    return connection


def caller(node, path, body, missing=0):
    """Sends a request, without its last `missing` bytes, and reads nothing."""
    content, connection = json.dumps(body).encode(), connect(node)
    head = f"POST {path} HTTP/1.1\r\nHost: orbit\r\nAuthorization: Bearer {node.token}\r\n"
    connection.sendall(f"{head}Content-Length: {len(content) + missing}\r\n\r\n".encode() + content)
    return connection


def worker(node, handler, capacity=10_000):
    """Says hello, and reads nothing more."""
    return worker_with_protocol(node, handler, capacity)[0]


def worker_with_protocol(node, handler, capacity):
    connection, protocol = connect(node), WSConnection(ConnectionType.CLIENT)
    headers = [(b"Authorization", f"Bearer {node.token}".encode())]
    connection.sendall(protocol.send(Request("orbit", "/v1/workers/connect", [], headers, ["orbit.worker.v1"])))
    protocol.receive_data(connection.recv(4096))
    hello = {"type": "hello", "worker_id": os.urandom(16).hex(), "connection": 1, "name": "stalled"}
    hello |= {"capacity": capacity, "queues": ["default"], "handlers": [{"name": handler}]}
    connection.sendall(protocol.send(TextMessage(json.dumps(hello))))
    return connection, protocol
