"""How long it takes to resume a large run, and to look at a host that is under full load."""

import subprocess
import tempfile
import threading
import time
from collections.abc import Callable

from sampling import CALLBOARD, spread
from workloads import result_of

from callboard import Runtime, Task

FINISHED = 10_000
SAMPLES = 3
SHAPES = {
    "fan-out": "await parallel(Array.from({length: args.tasks}, (_, n) => () => agent('' + n)))",
    "chain": "for (let n = 0; n < args.tasks; n++) await agent('' + n)",
}


def script(shape: str) -> str:
    return f"export const meta = {{name: 'resume'}}\n{SHAPES[shape]}\nreturn agent('last')"


def open_host(folder: str, last: Callable[[Task], str]) -> Runtime:
    def work(task: Task) -> str:
        return last(task) if task.prompt == "last" else result_of(task.prompt)

    return Runtime(workspace=folder, agents={"work": work}, default_agent="work", max_agents=10**6)


def resume(shape: str, linked: bool) -> float:
    """Seconds from opening the root to the result, with one task left to do."""
    reached = threading.Event()

    def last(task: Task) -> str:
        reached.set()
        if not linked:
            task.cancelled.wait()
        raise ValueError("not this time")

    with tempfile.TemporaryDirectory() as folder:
        with open_host(folder, last) as runtime:
            run = runtime.start(source=script(shape), args={"tasks": FINISHED})
            reached.wait()
            if linked:
                run.wait()
        began = time.perf_counter()
        with open_host(folder, lambda _: "done") as runtime:
            done = runtime.resume(run.id).wait()
            seconds = time.perf_counter() - began
    if (done.result, done.cost.cache_hits) != ("done", FINISHED * linked):
        raise SystemExit(f"The resume went wrong: {done.error}")
    return seconds


def admin() -> None:
    """Each command as a new process, while the host runs no-op tasks as fast as it can."""
    commands = (["actors"], ["capacity"], ["top"], ["show", "last", "task-1"], ["usage"], ["doctor"])
    for command in commands:
        with tempfile.TemporaryDirectory() as folder, open_host(folder, str) as runtime:
            run = runtime.start(source=script("fan-out"), args={"tasks": 20_000})
            while run.snapshot(brief=True).process.counts.completed < 1000:
                time.sleep(0.01)
            began = time.perf_counter()
            subprocess.run(
                [CALLBOARD, *command],
                cwd=folder,
                check=True,
                capture_output=True,
            )
            print(f"callboard {' '.join(command)} under full load: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    for shape in SHAPES:
        for linked in (False, True):
            samples = [resume(shape, linked) for _ in range(SAMPLES)]
            how = "as a linked run" if linked else "under the same id"
            print(f"resume of a {shape} of {FINISHED:,} {how}: {spread(samples, 2, 's')}")
    admin()
