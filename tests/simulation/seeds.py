"""From a seed to its verdict."""

from dataclasses import dataclass

from .scheduler import Violation
from .world import World


@dataclass
class Failure:
    seed: int
    rule: str
    detail: str

    def __str__(self):
        return (
            f"Seed {self.seed} failed. {self.detail:.400}\n  Replay it with: make simulate SEED={self.seed}"
        )


def failure_of(seed):
    try:
        World(seed).play()
    except Violation as violation:
        return Failure(seed, violation.rule, str(violation))
    except Exception as error:
        return Failure(seed, "no-exception", f"no-exception: {error!r}")
    return None
