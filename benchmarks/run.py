"""Callboard beside LangGraph and DBOS, in turns, with durability on for all. It needs Linux.

Each sample is a new process. A cell gives the median, then the range. State goes to a temporary folder, so
point $TMPDIR at a real disk: on tmpfs an fsync costs nothing.
"""

import argparse
import json
import os
import platform
import sys
import time

import on_our_own
import reading_results
import side_by_side
from row_arguments import add_peers, parse_rows
from side_by_side import Terms
from table import heading

ROWS = {  # With the samples that each takes by default.
    "fanout": (side_by_side.fanout, 5),
    "large": (on_our_own.large, 3),
    "chain": (side_by_side.chain, 5),
    "skew": (side_by_side.skew, 3),
    "pipeline": (side_by_side.pipeline, 3),
    "killed": (side_by_side.killed, 3),
    "cold": (side_by_side.cold, 5),
    "listing": (on_our_own.listing, 7),
    "results": (reading_results.results, 3),
    "compare": (reading_results.compare, 3),
    "model": (on_our_own.model, 2),
    "many": (on_our_own.many, 3),
    "busy": (on_our_own.busy, 3),
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peers(parser)
    given = parse_rows(parser, ROWS, samples=None)
    if sys.platform != "linux":
        parser.error("it reads memory from /proc, so it needs Linux.")
    return given


def main() -> None:
    given, began = arguments(), time.monotonic()
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    rows = {}
    if not given.json:
        print(heading(), flush=True)
    for name in dict.fromkeys(given.rows or ROWS):
        measure, samples = ROWS[name]
        lines = list(measure(Terms(given.peers, given.samples or samples, given.scale)))
        rows[name] = [line.to_json() for line in lines]
        if not given.json:
            print(*(line.to_markdown() for line in lines), sep="\n", flush=True)
    seconds, python = time.monotonic() - began, platform.python_version()
    if given.json:
        setting = {"python": python, "cores": cores, "loadBefore": load, "scale": given.scale}
        print(json.dumps(setting | {"seconds": seconds, "rows": rows}, indent=2))
        return
    print(f"\nMedians, with ranges. Python {python}, {cores} cores, load {load:.1f} before; {seconds:.0f} s.")
    if given.scale != 1:
        print(f"Sizes are scaled by {given.scale:g}. The targets are meant for the full sizes.")


if __name__ == "__main__":
    main()
