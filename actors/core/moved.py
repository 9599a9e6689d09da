"""Pointing a script's requests at its project, after that was moved or copied.

A resumed script gets its recorded replies to the byte, old paths included, so that its calls are replayed and
reused. Those paths are replaced only here, when a call is carried out.
"""

from functools import partial

from msgspec.structs import replace

from ...protocol.evidence import Check
from ...protocol.moves import Moves, with_new_paths
from ...protocol.turns import Steer
from . import effects as e


def after_moves(effect: e.Effect, moves: Moves) -> e.Effect:
    new = partial(with_new_paths, moves=moves)
    match effect:
        case e.StartChild(assignment):
            turn, at = assignment.turn, assignment.worktree_note_at
            if rules := turn.setup.verification:
                rules = replace(rules, checks=tuple(moved_check(each, moves) for each in rules.checks))
            moved = replace(turn, prompt=new(turn.prompt), setup=replace(turn.setup, verification=rules))
            at = at and len(new(turn.prompt[:at]))
            return e.StartChild(replace(assignment, turn=moved, worktree_note_at=at))
        case e.TellChild(task_id, Steer(text)):
            return e.TellChild(task_id, Steer(new(text)))
        case _:
            return effect


def moved_check(check: Check, moves: Moves) -> Check:
    new = partial(with_new_paths, moves=moves)
    return replace(
        check,
        argv=tuple(map(new, check.argv)),
        cwd=check.cwd and new(check.cwd),
        artifacts=tuple(map(new, check.artifacts)),
        env=check.env and {name: new(value) for name, value in check.env.items()},
    )
