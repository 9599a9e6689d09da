"""A web site on loopback, whose pages a test writes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Page(NamedTuple):
    body: str | bytes = ""
    kind: str = "text/html; charset=utf-8"
    status: int = 200
    location: str | None = None
    headers: tuple[tuple[str, str], ...] = ()


def search_results(*urls, **more):
    results = [{"url": url, "title": f"About {url}", "content": "An excerpt."} for url in urls]
    return Page(json.dumps({"results": results, **more}), "application/json")


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}
        """By path, without the query."""
        self.asked = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client may hang up on a page that is too large."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        page = self.server.pages.get(self.path.partition("?")[0], Page(status=404))
        self.send_response(page.status)
        self.send_header("content-type", page.kind)
        if page.location:
            self.send_header("location", page.location)
        for header in page.headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(page.body.encode() if isinstance(page.body, str) else page.body)

    def log_message(self, *_):
        """Keep quiet."""
