"""Write scopes: tickets whose paths overlap take turns."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

Ticket: TypeAlias = tuple[str, str]
"""An owner, and one of its tickets."""


class _Paths:
    """Two paths overlap if one is the other, or a folder above it."""

    def __init__(self) -> None:
        self._exact: Counter[str] = Counter()
        self._above: Counter[str] = Counter()

    def change(self, paths: tuple[str, ...], by: int) -> None:
        for path in paths:
            for counts, keys in ((self._exact, (path,)), (self._above, _folders_above(path))):
                for key in keys:
                    counts[key] += by
                    if not counts[key]:
                        del counts[key]

    def overlaps(self, paths: tuple[str, ...]) -> bool:
        exact = self._exact
        return any(
            p in exact or p in self._above or not exact.keys().isdisjoint(_folders_above(p)) for p in paths
        )


def _folders_above(path: str) -> Iterator[str]:
    while path not in ("", "/"):
        path = path.rpartition("/")[0] or "/"
        yield path


def overlap(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    paths = _Paths()
    paths.change(one, 1)
    return paths.overlaps(other)


class Scopes:
    """A ticket also waits for earlier ones that wait, so narrow scopes cannot starve a wide one."""

    def __init__(self) -> None:
        self.held: dict[Ticket, tuple[str, ...]] = {}
        self.waiting: dict[Ticket, tuple[tuple[str, ...], float]] = {}
        """With when each was asked for, oldest first."""
        self._held_paths = _Paths()
        self._waiting_paths = _Paths()

    def take(self, ticket: Ticket, paths: tuple[str, ...], now: float) -> bool:
        """Give whether the ticket holds them. If not, it waits for a `give_up` to name it."""
        if ticket in self.held:
            return True
        if self._held_paths.overlaps(paths) or self._waiting_paths.overlaps(paths):
            self.waiting[ticket] = paths, now
            self._waiting_paths.change(paths, 1)
            return False
        self.held[ticket] = paths
        self._held_paths.change(paths, 1)
        return True

    def give_up(self, tickets: list[Ticket]) -> list[tuple[Ticket, float]]:
        """Give the waiting tickets that hold their scopes as a result."""
        changed = False
        for ticket in tickets:
            if paths := self.held.pop(ticket, None):
                self._held_paths.change(paths, -1)
            elif waited := self.waiting.pop(ticket, None):
                self._waiting_paths.change(paths := waited[0], -1)
            changed = changed or bool(paths)
        freed: list[tuple[Ticket, float]] = []
        ahead, passed_over = _Paths(), set[tuple[str, ...]]()
        for ticket, (paths, since) in list(self.waiting.items()) if changed else ():
            if paths in passed_over:
                continue
            if self._held_paths.overlaps(paths) or ahead.overlaps(paths):
                ahead.change(paths, 1)
                passed_over.add(paths)
            else:
                del self.waiting[ticket]
                self._waiting_paths.change(paths, -1)
                self.held[ticket] = paths
                self._held_paths.change(paths, 1)
                freed.append((ticket, since))
        return freed
