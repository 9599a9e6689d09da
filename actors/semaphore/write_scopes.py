"""Locks on write scopes: requests (tickets) whose paths overlap are granted one at a time."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import count
from typing import TypeAlias

Ticket: TypeAlias = tuple[str, str]
"""A request's id: its owner, and its name within that owner."""
_Index: TypeAlias = dict[str, OrderedDict[int, Ticket]]
"""Maps a path to its tickets, keyed by arrival number, oldest first."""


def _folders_above(path: str) -> Iterator[str]:
    while path not in ("", "/"):
        path = path.rpartition("/")[0] or "/"
        yield path


class Scopes:
    """A first-come, first-served lock table for paths. A path overlaps itself and the folders above it.

    A ticket gets its paths once no older ticket, holding or waiting, overlaps them. So narrow scopes cannot
    starve a wide one.
    """

    def __init__(self) -> None:
        self.held: dict[Ticket, tuple[str, ...]] = {}
        self.waiting: dict[Ticket, tuple[str, ...]] = {}
        """Oldest first."""
        self._numbers: dict[Ticket, int] = {}
        self._counter = count()
        self._at: _Index = {}
        self._below: _Index = {}

    def paths_of(self, ticket: Ticket) -> tuple[str, ...]:
        return self.held.get(ticket) or self.waiting.get(ticket, ())

    def take(self, ticket: Ticket, paths: tuple[str, ...]) -> None:
        """Request `paths`: the ticket holds them now, or waits until `give_up` returns it. Idempotent."""
        if ticket in self._numbers:
            return
        number = self._numbers[ticket] = next(self._counter)
        for index, key in self._entries(paths):
            index.setdefault(key, OrderedDict())[number] = ticket
        (self.waiting if any(self._ahead(ticket, paths)) else self.held)[ticket] = paths

    def give_up(self, tickets: list[Ticket]) -> list[Ticket]:
        """Release or withdraw tickets. Returns the waiting tickets granted as a result, oldest first."""
        left: dict[str, int] = {}
        for ticket in tickets:
            if paths := self.held.pop(ticket, None) or self.waiting.pop(ticket, None):
                number = self._numbers.pop(ticket)
                for index, key in self._entries(paths):
                    del index[key][number]
                    if not index[key]:
                        del index[key]
                left.update({path: min(number, left.get(path, number)) for path in paths})
        behind = {ticket for path, number in left.items() for ticket in self._next_at(path, number)}
        freed = [t for t in behind if t in self.waiting and not any(self._ahead(t, self.waiting[t]))]
        freed.sort(key=self._numbers.__getitem__)
        for ticket in freed:
            self.held[ticket] = self.waiting.pop(ticket)
        return freed

    def blocker(self, ticket: Ticket) -> Ticket:
        """Give a ticket that this waiting one waits for: a holder, if there is one."""
        return min(self._ahead(ticket, self.waiting[ticket]), key=lambda other: other not in self.held)

    def stuck_behind(self, stays: Callable[[Ticket], bool]) -> dict[Ticket, Ticket]:
        """Map each waiting ticket to one that blocks it, even indirectly, and never releases (`stays`)."""
        stuck: dict[Ticket, Ticket] = {}
        at: dict[str, Ticket] = {}
        below: dict[str, Ticket] = {}
        for ticket in self._numbers:
            paths = self.paths_of(ticket)
            above = [folder for path in paths for folder in _folders_above(path)]
            causes = [*map(at.get, (*paths, *above)), *map(below.get, paths)]
            if cause := next(filter(None, causes), None):
                stuck[ticket] = cause
            if cause := cause or (ticket if stays(ticket) else None):
                at |= dict.fromkeys(paths, cause)
                below |= dict.fromkeys(above, cause)
        return stuck

    def _entries(self, paths: tuple[str, ...]) -> Iterator[tuple[_Index, str]]:
        for path in set(paths):
            yield self._at, path
        for folder in {folder for path in paths for folder in _folders_above(path)}:
            yield self._below, folder

    def _oldest_over(self, path: str) -> list[tuple[int, Ticket]]:
        """The oldest ticket at the path, and at each folder above it."""
        return [next(iter(self._at[key].items())) for key in (path, *_folders_above(path)) if key in self._at]

    def _ahead(self, ticket: Ticket, paths: tuple[str, ...]) -> Iterator[Ticket]:
        mine = self._numbers[ticket]
        for path in paths:
            oldest = self._oldest_over(path)
            if path in self._below:
                oldest.append(next(iter(self._below[path].items())))
            yield from (other for number, other in oldest if number < mine)

    def _next_at(self, path: str, gone: int) -> Iterator[Ticket]:
        """The tickets that may be unblocked now that ticket number `gone` has left this path."""
        cover = min(self._oldest_over(path), default=None)
        if cover:
            if cover[0] < gone:
                return
            yield cover[1]
        for number, ticket in self._below[path].items() if path in self._below else ():
            if cover and number > cover[0]:
                return
            yield ticket
