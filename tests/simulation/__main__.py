"""Runs many seeds, or replays one with every message shown."""

import argparse
import sys
from collections import Counter
from multiprocessing import Pool

from .seeds import failure_of
from .world import World


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run")
    parser.add_argument("--seed", type=int, help="the one to replay")
    arguments = parser.parse_args()
    if arguments.seed is not None:
        World(arguments.seed, trace=print).play()
        print(f"Seed {arguments.seed} passed.")
        return 0
    rules = Counter()
    with Pool() as pool:
        for failure in filter(None, pool.imap(failure_of, range(arguments.seeds), chunksize=50)):
            rules[failure.rule] += 1
            if rules[failure.rule] <= 3:
                print(failure, flush=True)
    print(f"{arguments.seeds:,} seeds, {rules.total():,} failed", *(f"{r}: {n}" for r, n in rules.items()))
    return bool(rules)


if __name__ == "__main__":
    sys.exit(main())
