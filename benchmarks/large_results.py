"""The host's peak memory and the store's size, for a fan-out of large results and for its linked resume.

Each of the two runs in a process of its own, whose peak includes the pages of the store that it has mapped.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from process_tree import peak_megabytes
from sampling import sample_of, scratch

from callboard import Runtime, Task

SCRIPT = """export const meta = {name: 'large'}
const sizeOf = async n => (await agent('' + n)).length
const sizes = await parallel(Array.from({length: args.tasks}, (_, n) => () => sizeOf(n)))
return [sizes.reduce((sum, size) => sum + size), await agent('last')]"""


def measure(folder: Path, linked: bool, tasks: int, size: int) -> dict[str, float]:
    def work(task: Task) -> str:
        if task.prompt != "last":
            return task.prompt.ljust(size, "x")
        if not linked:
            raise ValueError("not this time")
        return "done"

    began = time.perf_counter()
    with Runtime(workspace=folder, agents={"work": work}, default_agent="work", max_agents=10**6) as runtime:
        run = runtime.resume("last") if linked else runtime.start(source=SCRIPT, args={"tasks": tasks})
        done = run.wait()
    if (done.result, done.cost.cache_hits) != ([tasks * size, "done" if linked else None], tasks * linked):
        raise SystemExit(f"The run went wrong: {done.error}")
    stored = (folder / ".callboard" / "store" / "data.mdb").stat().st_size
    return {
        "seconds": time.perf_counter() - began,
        "hostMb": peak_megabytes("self"),
        "storeMb": stored / 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--bytes", type=int, default=2**20, help="of each result")
    parser.add_argument("--part", choices=("run", "linked"), help="measure only this, in this process")
    parser.add_argument("--folder", type=Path, help="the workspace, with --part")
    given = parser.parse_args()
    if given.part:
        print(json.dumps(measure(given.folder, given.part == "linked", given.tasks, given.bytes)))
        return
    with scratch() as folder:
        for part, title in ("run", "a run"), ("linked", "its linked resume"):
            got = sample_of(sys.executable, __file__, *sys.argv[1:], "--part", part, "--folder", folder)
            print(
                f"{given.tasks:,} results of {given.bytes:,} bytes, {title}: the host peaks at"
                f" {got['hostMb']:,.0f} MB, the store has {got['storeMb']:,.0f} MB, {got['seconds']:.1f} s"
            )


if __name__ == "__main__":
    main()
