"""What `parallel` and `pipeline` share: items advance through stages, and an ordinary error drops one."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from ...protocol.script_events import ItemDropped
from .bridge import Bridge
from .errors import is_fatal, misuse


def items_of(given: object, what: str) -> list[Any]:
    if isinstance(given, set | frozenset):
        raise misuse(f"{what} needs its items in an order that resume can repeat. Sort the set first.")
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise misuse(f"{what} needs a list, not a {type(cast('object', given)).__name__}.")
    return list(cast("Iterable[Any]", given))


async def advance(
    line: Bridge, items: list[Any], stages: Sequence[Callable[[Any, Any, int], Any]], width: int
) -> list[Any]:
    """Run each item through the stages, at most `width` items at a time.

    After a fatal error no new item starts, but those in progress are not cancelled.
    """
    site = line.places.here()
    results: list[Any] = [None] * len(items)
    waiting = list(reversed(range(len(items))))

    async def lane() -> None:
        while waiting:
            index = waiting.pop()
            try:
                value = items[index]
                for stage in stages:
                    value = stage(value, items[index], index)
                    if inspect.isawaitable(value):
                        value = await value
                results[index] = value
            except Exception as error:
                if is_fatal(error):
                    waiting.clear()
                    raise
                line.note(ItemDropped(line.places.describe(error, site)))

    await asyncio.gather(*(lane() for _ in range(min(width, len(items)))))
    return results


def as_stage(function: Callable[..., Any]) -> Callable[[Any, Any, int], Any]:
    """Adapt a function to the (previous, item, index) signature. It gets those it requires, at least one."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        parameters = ()
    positional = (p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    count = max(1, sum(p.default is p.empty for p in positional))
    return lambda previous, item, index: function(*(previous, item, index)[:count])
