"""Rewriting the paths in a text, once the folders that they name have been moved or copied."""

import re
from typing import TypeAlias

Moves: TypeAlias = tuple[tuple[str, str], ...]
"""Pairs of absolute paths: where a folder was, and where it is."""


def with_new_paths(text: str, moves: Moves) -> str:
    if not moves:
        return text
    # A copy may lie inside its original, so new paths are matched too, and mapped to themselves.
    places = dict(moves) | {new: new for _, new in moves}
    folders = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.~])(?:{folders})(?![\w-]|\.\w)", lambda found: places[found[0]], text)


def followed_by(earlier: Moves, later: Moves) -> Moves:
    """Compose two sets of moves, so that every former path maps to the current one."""
    places = {old: with_new_paths(new, later) for old, new in earlier} | dict(later)
    return tuple((old, new) for old, new in places.items() if old != new)
