"""From a seed to its verdict."""

from dataclasses import dataclass

from .batches.world import BatchWorld
from .cluster.world import ClusterTeamWorld, ClusterWorld
from .scheduler import Violation
from .team_workflows.world import OwnedRunsWorld
from .team_world import TeamWorld
from .world import World

FIRST_TEAM_SEED = 1_000_000
"""Seeds from here on have teams beside their workflows."""
FIRST_BATCH_SEED = 2_000_000
"""Seeds from here on have no teams, and send their model requests in batches."""
FIRST_CLUSTER_SEED = 3_000_000
"""Seeds from here on have workers, and one in four has teams."""
FIRST_OWNED_SEED = 4_000_000
"""Seeds from here on have no workers, and teams that hand works to workflows."""


@dataclass
class Failure:
    seed: int
    rule: str
    detail: str

    def __str__(self):
        return (
            f"Seed {self.seed} failed. {self.detail:.400}\n  Replay it with: make simulate SEED={self.seed}"
        )


def world_of(seed, trace=None):
    if seed >= FIRST_OWNED_SEED:
        return OwnedRunsWorld(seed, trace)
    if seed >= FIRST_CLUSTER_SEED:
        return (ClusterTeamWorld if seed % 4 == 3 else ClusterWorld)(seed, trace)
    if seed >= FIRST_BATCH_SEED:
        return BatchWorld(seed, trace)
    return (World if seed < FIRST_TEAM_SEED else TeamWorld)(seed, trace)


def failure_of(seed):
    try:
        world_of(seed).play()
    except Violation as violation:
        return Failure(seed, violation.rule, str(violation))
    except Exception as error:
        return Failure(seed, "no-exception", f"no-exception: {error!r}")
    return None


def catch_planted(monkeypatch, owner, method, bug, rule, seeds):
    """Wrap the method in `bug`, and give the first violation of `rule`. Its seed passes without the bug."""
    sound = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments, **keywords: bug(sound, *arguments, **keywords))
    caught = next((each for each in map(failure_of, seeds) if each and each.rule == rule), None)
    assert caught, "no seed noticed it"
    monkeypatch.undo()
    assert failure_of(caught.seed) is None
    return caught
