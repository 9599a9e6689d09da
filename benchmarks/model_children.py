"""One sample of a fan-out of model children, on the server that $OPENAI_BASE_URL names: TASKS FOLDER."""

import json
import sys
from pathlib import Path

from sampling import HERE
from workloads import RESULT_BYTES

from callboard import Runtime


def measure(tasks: int, folder: Path) -> dict[str, float]:
    with Runtime(workspace=folder, model="openai-chat:slow", max_agents=tasks) as runtime:
        for size in (1, tasks):  # The warm-up imports the provider's SDK.
            done = runtime.start(HERE / "fanout.js", args={"tasks": size}).wait()
            if done.result != size * RESULT_BYTES:
                raise SystemExit(f"The run {done.status} with {done.result}: {done.error}")
    return {"seconds": done.cost.wall_clock_duration_ms / 1000}


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]), Path(sys.argv[2]))))
