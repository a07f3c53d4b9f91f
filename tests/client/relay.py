"""An HTTP relay in front of a real node. It records what a client sends, and can answer in the node's place."""

import json
import threading
from collections import deque
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOSE_REPLY = "lose the reply"


def refusal(status, code, retry_after=0):
    body = json.dumps({"error": {"code": code, "message": "not now", "request_id": "0" * 32}}).encode()
    return status, body, {"Retry-After": str(retry_after)}


class Relay(ThreadingHTTPServer):
    """Each request takes the next entry of `script`, if there is one: LOSE_REPLY, or (status, body, headers)."""

    request_queue_size = 256

    def __init__(self, node):
        super().__init__(("127.0.0.1", 0), RelayHandler)
        self.node = node
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.connections = 0
        self.script = deque()
        self.max_body = float("inf")
        self.gate = threading.Event()
        self.gate.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def bodies(self, path):
        return [json.loads(body) for target, body in self.requests if target == path]

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)

    def __exit__(self, *raised):
        self.gate.set()
        self.shutdown()
        self.server_close()


class RelayHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def relay(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, body))
        self.server.gate.wait()
        step = self.server.script.popleft() if self.server.script else None
        if len(body) > self.server.max_body:
            step = 413, b"<h1>Too large</h1>", {}
        status, reply, headers = self.forward(body) if step in (None, LOSE_REPLY) else step
        if step == LOSE_REPLY:
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(reply)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = relay

    def forward(self, body):
        upstream = HTTPConnection("127.0.0.1", self.server.node.port)
        try:
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            return reply.status, reply.read(), {}
        finally:
            upstream.close()

    def log_message(self, *arguments):
        pass
