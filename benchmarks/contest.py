"""One sample of one contestant on one workload, in this process. It prints its figures as JSON.

`seconds` runs from submission to result, after the imports, the set-up and a one-task warm-up. `cold` and
`killed` have no warm-up. A contestant is a module `with_NAME` that has `opened` and `recorded`.
"""

import argparse
import asyncio
import json
import time
from importlib import import_module
from pathlib import Path

from process_tree import peak_megabytes
from workloads import RESULT_BYTES, SIZES, WARM_UP, Job, keep_ledger


async def measure(contestant: str, job: Job, folder: Path, resume: bool) -> dict[str, float]:
    warm_ups = [] if job.workload in ("cold", "killed") else [WARM_UP]
    launched = time.perf_counter()
    async with import_module(f"with_{contestant}").opened(folder, [*warm_ups, job]) as run:
        for warm_up in warm_ups:
            await run(warm_up, False)
        began = time.perf_counter()
        received = await run(job, resume)
        ended = time.perf_counter()
    if received != (due := RESULT_BYTES * sum(map(len, job.plan()))):
        raise SystemExit(f"{contestant} received {received} bytes of results, not {due}.")
    return {"seconds": ended - began, "withStartUp": ended - launched, "hostMb": peak_megabytes("self")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contestant", choices=("callboard", "langgraph", "dbos"))
    parser.add_argument("workload", choices=SIZES)
    parser.add_argument("size", type=int)
    parser.add_argument("folder", type=Path, help="an existing folder for the store")
    parser.add_argument("--ledger", type=Path, help="note each finished body in this file")
    parser.add_argument("--resume", action="store_true", help="go on with the folder's run")
    parser.add_argument("--recorded", action="store_true", help="only list the items with a stored result")
    given = parser.parse_args()
    job = Job(given.workload, given.size)
    if given.recorded:
        print(json.dumps({"items": import_module(f"with_{given.contestant}").recorded(given.folder, job)}))
        return
    if given.ledger:
        keep_ledger(given.ledger)
    print(json.dumps(asyncio.run(measure(given.contestant, job, given.folder, given.resume))))


if __name__ == "__main__":
    main()
