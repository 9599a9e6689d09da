"""How soon the page of a large run is usable, and what an open page costs a run. It needs Chromium.

Each sample has a new host process, which serves the workbench and runs tasks that return at once. Samples
with and without a page take turns. The browser shares the machine, so its work counts too.
"""

import argparse
import json
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import uvicorn
from playwright.sync_api import Browser, Page, sync_playwright
from sampling import HERE, in_turns, spread
from workloads import RESULT_BYTES, result_of

from callboard import Runtime, Task, Workbench

HOLD = "await agent('wait', { agentType: 'hold' })\n"


def work(task: Task) -> str:
    return result_of(task.prompt)


def host(tasks: int) -> None:
    """Prints the page's address, waits for a line, runs, prints the figures, and serves until input ends."""
    go = threading.Event()
    agents = {"work": work, "hold": lambda _: go.wait()}
    # The first task holds the run, so that the page is open before the clock starts.
    meta, body = (HERE / "fanout.js").read_text().split("\n", 1)
    with (
        tempfile.TemporaryDirectory() as folder,
        Runtime(workspace=folder, agents=agents, default_agent="work", max_agents=tasks + 1) as runtime,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        app = Workbench(runtime)
        config = uvicorn.Config(app, log_level="critical", lifespan="off", timeout_graceful_shutdown=0)
        server = uvicorn.Server(config)
        serving = threading.Thread(target=server.run, args=([listener],))
        serving.start()
        try:
            run = runtime.start(source=f"{meta}\n{HOLD}{body}", args={"tasks": tasks})
            print(f"http://127.0.0.1:{listener.getsockname()[1]}/?token={app.token}#run/{run.id}", flush=True)
            sys.stdin.readline()
            began, used = time.perf_counter(), time.process_time()
            go.set()
            done = run.wait()
            figures = {"rate": tasks / (time.perf_counter() - began), "cpu": time.process_time() - used}
            if done.result != tasks * RESULT_BYTES:
                raise SystemExit(f"The run {done.status} with {done.result}: {done.error}")
            print(json.dumps(figures), flush=True)
            sys.stdin.read()
        finally:
            go.set()
            server.should_exit = True
            serving.join()


@contextmanager
def opened(browser: Browser, address: str) -> Generator[tuple[Page, float]]:
    """A tab with an empty cache, and the seconds until it showed the run's bars and its message box."""
    with browser.new_context(viewport={"width": 1366, "height": 860}) as context:
        page = context.new_page()
        began = time.perf_counter()
        page.goto(address)
        page.locator("main:has(.box) .timeline li").first.wait_for()
        yield page, time.perf_counter() - began


def sample(browser: Browser, tasks: int, watched: bool) -> dict[str, float]:
    command = [sys.executable, __file__, "--tasks", str(tasks), "--host"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdin
        assert child.stdout
        orders, answers = child.stdin, child.stdout
        address = answers.readline().strip()

        def run() -> dict[str, Any]:
            print(file=orders, flush=True)
            return json.loads(answers.readline())

        if watched:
            with opened(browser, address) as (page, _):
                # A browser's start-up is no part of an open page.
                page.wait_for_timeout(1000)
                figures = run()
                page.locator("h2 .badge", has_text="completed").wait_for()
            return figures
        time.sleep(1)
        figures = run()
        # Nothing has asked this host about the run, so it has to read all of its events.
        with opened(browser, address) as (_, seconds):
            return figures | {"usable": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--samples", type=int, default=7)
    parser.add_argument("--host", action="store_true", help="be the host of one sample")
    given = parser.parse_args()
    if given.host:
        host(given.tasks)
        return
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        samples = in_turns(
            (False, True), given.samples, lambda watched: sample(browser, given.tasks, watched)
        )
    usable = spread([each["usable"] for each in samples[False]], 2, "s")
    print(f"page of a finished run of {given.tasks:,} tasks: usable after {usable}")
    rates = {watched: [each["rate"] for each in taken] for watched, taken in samples.items()}
    for watched, name in (False, "with no page"), (True, "with its timeline open"):
        cpu = spread([each["cpu"] for each in samples[watched]], 2, "s")
        print(f"run {name}: {spread(rates[watched], 0, 'tasks/s')}, host's CPU {cpu}")
    cost = 1 - statistics.median(rates[True]) / statistics.median(rates[False])
    print(f"an open page costs {cost:.1%} of the median throughput")


if __name__ == "__main__":
    main()
