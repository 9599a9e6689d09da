"""`python -m stress [WORD...]` runs the cases whose names hold a word, or all. It exits 1 on a miss."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from tempfile import TemporaryDirectory

from support.model_server import ModelServer

from .capped import measure
from .growth import JOBS
from .limits import LIMITS

SLACK = 1.5
CPU_NOISE = 0.25
"""A process's start varies by this many seconds, so a job of the usual size may cost that much more."""
MB_NOISE = 3
"""Less memory at the usual size cannot be told from none, so it counts as this much."""


def check_limit(limit):
    rows = []
    for size in limit.sizes:
        with TemporaryDirectory() as folder:
            got = measure(limit.case, size, folder)
        misses = []
        if got.crashed or not re.search(limit.says, got.said, re.DOTALL):
            misses.append(f"not refused with /{limit.says}/: {got.said[-600:]}")
        if got.cpu > limit.cpu or got.mb > limit.mb:
            misses.append(f"over {limit.cpu} s or {limit.mb} MB")
        rows.append((f"{limit.case.__name__:28}{size:>22,}{got.cpu:8.2f}{got.mb:7.0f}", misses))
    return rows


def run_job(job, size):
    with TemporaryDirectory() as folder, ModelServer(job.model) if job.model else nullcontext() as server:
        if job.given and (filled := measure(job.given, size, folder)).crashed:
            return filled
        got = measure(job.case, size, folder, server and server.env)
        # A job returns nothing, so any other words are a refusal.
        got.crashed |= got.said.split()[-1:] != ["None"]
        return got


def check_growth(job):
    least, usual, tenfold = runs = [run_job(job, size) for size in (1, job.usual, 10 * job.usual)]
    misses = [f"failed: {each.said[-600:]}" for each in runs if each.crashed][:1]
    cpu = (tenfold.cpu - least.cpu) / (max(usual.cpu - least.cpu, 0) + CPU_NOISE)
    mb = (tenfold.mb - least.mb) / max(usual.mb - least.mb, MB_NOISE)
    if cpu > SLACK * 10**job.power or mb > SLACK * 10:
        misses.append("grows faster than the job")
    times, sizes = "".join(f"{r.cpu:7.2f}" for r in runs), "".join(f"{r.mb:6.0f}" for r in runs)
    return [(f"{job.case.__name__:28}{job.usual:>7,}{times}{cpu:7.1f}x{sizes}{mb:7.1f}x", misses)]


def main(words):
    tables = {
        f"{'Limit':28}{'size':>22}{'CPU s':>8}{'MB':>7}": (check_limit, LIMITS),
        f"{'Growth':28}{'n':>7}{'CPU s at 1, n, 10n':>21}{'growth':>8}{'MB at 1, n, 10n':>18}{'growth':>8}": (
            check_growth,
            JOBS,
        ),
    }
    outcomes = []
    with ThreadPoolExecutor(2) as pool:
        for heading, (check, cases) in tables.items():
            named = [(f"{check.__name__} {each.case.__name__}", each) for each in cases]
            chosen = [each for name, each in named if not words or any(word in name for word in words)]
            if chosen:
                print(f"\n{heading}")
            for rows in pool.map(check, chosen):
                for row, misses in rows:
                    print(row, f" MISS: {'; '.join(misses)}" if misses else " ok", flush=True)
                    outcomes.append(bool(misses))
    print(f"\n{sum(outcomes)} of {len(outcomes)} missed.")
    return 1 if any(outcomes) or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
