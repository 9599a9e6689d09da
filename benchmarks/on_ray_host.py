"""The host of on_ray.py. It takes the model, the most agents, the chunks of a reply, and limits as JSON.

For a line of input it runs that many agents at once, all on workers. For the next, it prints their requests.
"""

import json
import sys
from typing import Any

from traffic_agents import FAN_OUT
from traffic_server import WORD

from callboard import Runtime


def main(model: str, most: int, chunks: int, limits: dict[str, Any]) -> None:
    capacity, answer = {"host_activation_limit": most + 5}, (WORD * chunks).strip()
    with Runtime(ray="auto", model=model, capacity=capacity, max_agents=most, **limits) as runtime:
        for line in sys.stdin:
            prompts = [f"Read the notes for task {number}." for number in range(int(line))]
            run = runtime.start(source=FAN_OUT, args=prompts)
            done = run.wait()
            print("done", flush=True)
            if [(each or "").strip() for each in done.result or ()] != [answer] * len(prompts):
                raise SystemExit(f"The run gave wrong answers: {done.error}")
            # Reading the events is not part of the run, so it waits until the CPU time has been taken.
            sys.stdin.readline()
            events = list(run.events())
            if not all(event.data.get("node") for event in events if event.type == "agent-started"):
                raise SystemExit("A task stayed with the host.")
            print(sum(event.type == "model-request" for event in events), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), json.loads(sys.argv[4]))
