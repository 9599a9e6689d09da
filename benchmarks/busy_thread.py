"""One sample of what a CPU-bound Python thread in the application costs a fan-out and a chain.

The application either embeds the host or connects to `callboard serve`. Both run the rehearsal model, since
`serve` has none of the application's functions.
"""

import argparse
import json
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from sampling import CALLBOARD, HERE, spawned

from callboard import Client, Runtime, connect


@contextmanager
def served(folder: Path) -> Generator[Client]:
    # Its advice on Ctrl-C, on stderr, is not for whoever runs the benchmark.
    with spawned(CALLBOARD, "serve", "--port", 0, cwd=folder, with_errors=True) as server:
        assert server.stdout
        if not (line := server.stdout.readline()).startswith("http"):
            raise SystemExit(f"`callboard serve` did not start: {line}{server.stdout.read()}")
        yield connect(folder / ".callboard")


@contextmanager
def spinning() -> Generator[None]:
    over = threading.Event()

    def spin() -> None:
        while not over.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def seconds_of(host: Runtime | Client, script: str, tasks: int) -> float:
    began = time.perf_counter()
    run = host.start(HERE / f"{script}.js", args={"tasks": tasks}, model="rehearsal", max_agents=tasks)
    done = run.wait()
    seconds = time.perf_counter() - began
    if (done.status, done.process.counts.completed) != ("completed", tasks):
        raise SystemExit(f"The run {done.status} with {done.process.counts}: {done.error}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("place", choices=("embedded", "served"))
    parser.add_argument("load", choices=("idle", "busy"))
    parser.add_argument("fanout", type=int)
    parser.add_argument("chain", type=int)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    with served(given.folder) if given.place == "served" else Runtime(workspace=given.folder) as host:
        seconds_of(host, "fanout", 1)
        with spinning() if given.load == "busy" else nullcontext():
            figures = {
                script: seconds_of(host, script, vars(given)[script]) for script in ("fanout", "chain")
            }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
