"""One sample of many runs at once, each a fan-out of ten tasks of 100 ms: RUNS FOLDER.

The memory of a run is the growth of the proportional set size from the warm host to its peak, over the runs.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from process_tree import Tree, proportional_megabytes, watching
from sampling import HERE
from workloads import RESULT_BYTES, body

from callboard import RunHandle, Runtime, Task

TASKS = 10
TASK_SECONDS = 0.1


def look(tree: Tree) -> tuple[int, float, float]:
    workers = sum("sandbox/quickjs_worker/worker.py" in command for command in tree.values())
    return workers, sum(map(proportional_megabytes, tree)), proportional_megabytes("self")


async def measure(count: int, folder: Path) -> dict[str, float]:
    live = most = 0
    all_started = asyncio.Event()

    async def work(task: Task) -> str:
        nonlocal live, most
        live += 1
        most = max(most, live)
        await all_started.wait()
        result = await body(int(task.prompt), TASK_SECONDS)
        live -= 1
        return result

    def start(tasks: int) -> RunHandle:
        return runtime.start(HERE / "fanout.js", args={"tasks": tasks})

    async with Runtime(workspace=folder, agents={"work": work}, default_agent="work") as runtime:
        all_started.set()
        await start(1)
        all_started.clear()
        with watching(os.getpid(), look) as seen:
            runs = [await asyncio.to_thread(start, TASKS) for _ in range(count)]
            all_started.set()
            for run in runs:
                if (done := await run).result != TASKS * RESULT_BYTES:
                    raise SystemExit(f"A run {done.status} with {done.result}: {done.error}")
    workers, tree, host = zip(*seen, strict=True)
    if not any(workers):
        raise SystemExit("No script worker was seen, so their count means nothing.")
    return {
        "children": most,
        "workers": max(workers),
        "treeMbEach": (max(tree) - tree[0]) / count,
        "hostMbEach": (max(host) - host[0]) / count,
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure(int(sys.argv[1]), Path(sys.argv[2])))))
