"""Pairs the tasks of two runs by name and occurrence, for `resume --only` and `compare`.

Among the tasks of one name, those that are known to be identical pair first, and the rest in the order in
which the script asked for them.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Partners(Generic[T]):
    """The tasks of one run, each of which can be taken once as the partner of another run's task."""

    def __init__(
        self, tasks: Sequence[T], name: Callable[[T], str], identity: Callable[[T], Hashable]
    ) -> None:
        self._free = dict(enumerate(tasks))
        # Last first, so that the next one is cheap to pop.
        self._by_name: dict[str, list[int]] = {}
        self._by_identity: dict[tuple[str, Hashable], list[int]] = {}
        for index, task in reversed(self._free.items()):
            self._by_name.setdefault(name(task), []).append(index)
            self._by_identity.setdefault((name(task), identity(task)), []).append(index)

    def __len__(self) -> int:
        return len(self._free)

    def __iter__(self) -> Iterator[T]:
        """Those that have not been taken, in order."""
        return iter(self._free.values())

    def take_identical(self, name: str, identity: Hashable) -> T | None:
        return self._take(self._by_identity.get((name, identity)))

    def take_next(self, name: str) -> T | None:
        return self._take(self._by_name.get(name))

    def _take(self, indexes: list[int] | None) -> T | None:
        while indexes:
            if (index := indexes.pop()) in self._free:
                return self._free.pop(index)
        return None


def pair(
    a: Sequence[T], b: Sequence[T], name: Callable[[T], str], identity: Callable[[T], Hashable]
) -> Iterator[tuple[T | None, T | None]]:
    """Yield each task of `b` after its partner in `a`, and then the tasks of `a` that have none."""
    partners = Partners(a, name, identity)
    identical = [partners.take_identical(name(task), identity(task)) for task in b]
    for task, partner in zip(b, identical, strict=True):
        yield partners.take_next(name(task)) if partner is None else partner, task
    for task in partners:
        yield task, None
