"""The work that every contestant does. It needs only the standard library, as the peers' Python reads it."""

import asyncio
import heapq
import math
import os
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

SLOTS = 35
RESULT_BYTES = 200
SEED = 1
SIZES = {"fanout": 2000, "chain": 300, "skew": 350, "pipeline": 350, "killed": 200, "cold": 1}

Plan = list[list[float]]
"""For each item, the seconds that each of its stages sleeps."""


class Job(NamedTuple):
    workload: str
    size: int

    def plan(self) -> Plan:
        if self.workload == "chain":
            return [[0.0] * self.size]
        if self.workload in ("skew", "pipeline"):
            # Lognormal with sigma 1, whose mean is exp(mu + 1/2): 100 ms.
            draw, mu = random.Random(SEED).lognormvariate, math.log(0.1) - 0.5
            stages = 2 if self.workload == "pipeline" else 1
            return [[draw(mu, 1.0) for _ in range(stages)] for _ in range(self.size)]
        return [[0.05 if self.workload == "killed" else 0.0] for _ in range(self.size)]


WARM_UP = Job("fanout", 1)

Run = Callable[[Job, bool], Awaitable[int]]
"""A contestant starts a job, or resumes it if told to, and gives the bytes of results that it received."""


def ideal_seconds(plan: Plan) -> float:
    """The time with no overhead, if ready tasks take free slots first come, first served."""
    waiting = deque((item, 0) for item in range(len(plan)))
    ends: list[tuple[float, int, int]] = []
    clock = 0.0
    while waiting or ends:
        if waiting and len(ends) < SLOTS:
            item, stage = waiting.popleft()
            heapq.heappush(ends, (clock + plan[item][stage], item, stage))
            continue
        clock, item, stage = heapq.heappop(ends)
        if stage + 1 < len(plan[item]):
            waiting.append((item, stage + 1))
    return clock


_ledger: int | None = None


def keep_ledger(path: Path) -> None:
    """From now on each body notes that it has finished, unbuffered, so that a kill loses no line."""
    global _ledger
    _ledger = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def read_ledger(path: Path) -> dict[int, float]:
    """When each item's body finished, on the monotonic clock, which all processes share."""
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return {int(item): float(at) for item, at in map(str.split, whole_lines)}


def result_of(item: int | str) -> str:
    if _ledger is not None:
        os.write(_ledger, f"{item} {time.monotonic()}\n".encode())
    return str(item).ljust(RESULT_BYTES, "x")


def item_of(result: str) -> int:
    return int(result.rstrip("x"))


async def body(item: int, seconds: float) -> str:
    """Every task but the chain's, which is `result_of` as a plain function."""
    if seconds:
        await asyncio.sleep(seconds)
    return result_of(item)
