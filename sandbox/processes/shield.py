"""Waiting for work that must not be left half done."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")


async def see_through(work: Awaitable[T], on_cancel: Callable[[], object] | None = None) -> T:
    """Await `work`, holding back any cancellation until it has ended. `on_cancel` may hurry it."""
    task = asyncio.ensure_future(work)
    cancelled: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
            if on_cancel:
                on_cancel()
    if cancelled is None:
        return task.result()
    raise cancelled from (None if task.cancelled() else task.exception())


async def cancel_other_tasks() -> None:
    """Cancel the running loop's other tasks, and wait until they have ended."""
    # If asyncio's own task that connects a new process's pipes is cancelled, its caller waits for ever.
    while connecting := [task for task in asyncio.all_tasks() if _connects_pipes(task)]:
        await asyncio.wait(connecting)
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


def _connects_pipes(task: asyncio.Task[Any]) -> bool:
    return getattr(task.get_coro(), "__qualname__", None) == "BaseSubprocessTransport._connect_pipes"
