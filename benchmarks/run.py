"""The runtime's own cost, through the public API and the real sandbox, with every commit fsynced.

Each sample is a new process that runs a one-task warm-up, then times one run from `start` to its result.
Every task returns 200 bytes at once. State goes to a temporary folder, so point $TMPDIR at a real disk.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from callboard import Runtime, Task

HERE = Path(__file__).parent
RESULT_BYTES = 200
TASKS = {"fanout": 2000, "chain": 300}


def work(task: Task) -> str:
    return task.prompt.ljust(RESULT_BYTES, "x")


def sample(workload: str, tasks: int) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Runtime(workspace=folder, agents={"work": work}, default_agent="work", max_agents=tasks) as runtime,
    ):
        runtime.start(HERE / "fanout.js", args={"tasks": 1}).wait()
        began = time.perf_counter()
        done = runtime.start(HERE / f"{workload}.js", args={"tasks": tasks}).wait()
        seconds = time.perf_counter() - began
    if done.result != tasks * RESULT_BYTES:
        raise SystemExit(f"{workload} {done.status} with {done.result}: {done.error}")
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return {"seconds": seconds, "megabytes": kilobytes / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=TASKS)
    parser.add_argument("--tasks", type=int)
    parser.add_argument("--samples", type=int, default=7)
    parser.add_argument("--sample", action="store_true", help="take one sample here, and print it as JSON")
    given = parser.parse_args()
    for workload in [given.workload] if given.workload else TASKS:
        tasks = given.tasks or TASKS[workload]
        if given.sample:
            print(json.dumps(sample(workload, tasks)))
            continue
        command = [sys.executable, __file__, workload, "--tasks", str(tasks), "--sample"]
        samples = [json.loads(subprocess.check_output(command)) for _ in range(given.samples)]
        if workload == "chain":
            figures, unit, digits = [1000 * each["seconds"] / tasks for each in samples], "ms a step", 2
        else:
            figures, unit, digits = [tasks / each["seconds"] for each in samples], "tasks/s", 0
        low, median, high = (f"{pick(figures):,.{digits}f}" for pick in (min, statistics.median, max))
        memory = max(each["megabytes"] for each in samples)
        print(f"{workload} of {tasks:,}: {median} {unit} ({low} to {high}), host's peak {memory:.0f} MB")


if __name__ == "__main__":
    main()
