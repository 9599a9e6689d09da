"""Serve the pages in site/ on loopback, with a search of them that answers as SearXNG does.

python server.py [PORT]
"""

import json
import re
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

SITE = Path(__file__).with_name("site")


def search(query: str, origin: str) -> list[dict[str, str]]:
    """The pages that have any of the query's words, those with the most first."""
    words, found = set(re.findall(r"\w{4,}", query.lower())), []
    for page in sorted(SITE.glob("*.html")):
        title, *lines = filter(str.strip, re.sub(r"<[^>]+>", "", page.read_text("utf-8")).splitlines())
        text = " ".join(lines)
        if score := sum(word in text.lower() for word in words):
            found.append((score, {"url": f"{origin}/{page.name}", "title": title, "content": text[:80]}))
    return [result for _, result in sorted(found, key=lambda each: -each[0])]


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path != "/search":
            super().do_GET()
            return
        query = parse_qs(url.query).get("q", [""])[0]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"results": search(query, f"http://{self.headers['Host']}")}).encode())


if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 8765
    with ThreadingHTTPServer(("127.0.0.1", port), partial(Handler, directory=SITE)) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
