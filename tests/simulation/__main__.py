"""Runs many seeds, or replays one with every message shown."""

import argparse
import sys
from collections import Counter
from multiprocessing import Pool

from .seeds import (
    FIRST_BATCH_SEED,
    FIRST_CLUSTER_SEED,
    FIRST_OWNED_SEED,
    FIRST_TEAM_SEED,
    failure_of,
    world_of,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many, of all kinds together")
    parser.add_argument("--seed", type=int, help="the one to replay")
    arguments = parser.parse_args()
    if arguments.seed is not None:
        world_of(arguments.seed, trace=print).play()
        print(f"Seed {arguments.seed} passed.")
        return 0
    rules, fifth, tenth = Counter(), arguments.seeds // 5, arguments.seeds // 10
    seeds = [*range(arguments.seeds - 3 * fifth - tenth), *range(FIRST_OWNED_SEED, FIRST_OWNED_SEED + tenth)]
    seeds += (
        first + n for first in (FIRST_TEAM_SEED, FIRST_BATCH_SEED, FIRST_CLUSTER_SEED) for n in range(fifth)
    )
    with Pool() as pool:
        for failure in filter(None, pool.imap(failure_of, seeds, chunksize=50)):
            rules[failure.rule] += 1
            if rules[failure.rule] <= 3:
                print(failure, flush=True)
    print(f"{arguments.seeds:,} seeds, {rules.total():,} failed", *(f"{r}: {n}" for r, n in rules.items()))
    return bool(rules)


if __name__ == "__main__":
    sys.exit(main())
