"""A workbench on a loopback port, and a real browser."""

import shutil
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn

from callboard import Workbench


@dataclass
class Served:
    url: str
    token: str
    port: int

    @property
    def page(self):
        return f"{self.url}/?token={self.token}"


@contextmanager
def listening(app, port=0):
    """Gives the port. Leaving cuts every connection."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        config = uvicorn.Config(app, log_level="critical", lifespan="off", timeout_graceful_shutdown=0)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        port = listener.getsockname()[1]
        thread.start()
        try:
            yield port
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serving(host, port=0, **options):
    app = Workbench(host, **options)
    with listening(app, port) as port:
        yield Served(f"http://127.0.0.1:{port}", app.token, port)


def chromium_path():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def browser():
    """The system's Chromium, or else the one that `playwright install chromium` fetches."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=chromium_path())
        try:
            yield chromium
        finally:
            chromium.close()
