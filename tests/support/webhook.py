"""A webhook on loopback, which keeps what it is posted."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .agents import PATIENCE

SECRET = "T0/B0/s3cr3tT0ken"


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Poster)
        self.url = f"http://127.0.0.1:{self.server_port}/{SECRET}"
        self.statuses = []
        """What the next posts are answered with, before 200."""
        self.answering = threading.Event()
        self.answering.set()
        self.posts = queue.SimpleQueue()

    def next(self):
        return self.posts.get(timeout=PATIENCE)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A host may die before it is answered."""


class _Poster(BaseHTTPRequestHandler):
    def do_POST(self):
        assert (self.path, self.headers["content-type"]) == (f"/{SECRET}", "application/json")
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.posts.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.server.answering.wait()
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        """Keep quiet."""
