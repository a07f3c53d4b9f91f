"""Serves the page, and passes a chat's stream on to it as server-sent events. Takes a port, by default 8000."""

import json
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from chat_agent import chat

from orbit_sdk import InvalidArgument, NotFound, codec, default_client


class Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        match self.path.split("/")[1:]:
            case [""]:
                self.begin("text/html; charset=utf-8")
                self.wfile.write(Path(__file__).with_name("page.html").read_bytes())
            case ["chats", chat_id, "events"] if is_chat(chat_id):
                with suppress(ConnectionError):  # The page was closed or reloaded.
                    self.send_events(chat_id, after=int(self.headers.get("Last-Event-ID", 0)))
            case _:
                self.send_error(404)

    def do_POST(self) -> None:
        if self.headers.get_content_type() != "application/json":  # Which a form on another site cannot send
            self.send_error(415)
            return
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        match self.path.split("/")[1:]:
            case ["chats"]:
                chat_id = chat.start(body["question"]).id
            case ["chats", chat_id, "approval"] if is_chat(chat_id):
                default_client().signal(chat_id, "approval", body["approved"], correlation_key=body["key"])
            case _:
                self.send_error(404)
                return
        self.begin("text/plain")
        self.wfile.write(chat_id.encode())

    def send_events(self, chat_id: str, after: int) -> None:
        handle = default_client().workflow(chat_id)
        self.begin("text/event-stream")
        for chunk in handle.stream(after):
            self.wfile.write(b"id: %d\ndata: %b\n\n" % (chunk.offset, codec.encode(chunk)))
        self.wfile.write(b"event: end\ndata: %b\n\n" % handle.get().state.encode())

    def begin(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()


def is_chat(chat_id: str) -> bool:
    """This is also the place to check that it belongs to the user."""
    try:
        return default_client().workflow(chat_id).get().definition == chat.name
    except (InvalidArgument, NotFound):
        return False


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Page)
    print(f"Open http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
