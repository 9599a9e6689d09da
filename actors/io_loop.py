"""The asyncio thread where model calls, pipes and commands wait, so that no actor does."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ..sandbox.processes.shield import cancel_other_tasks

T = TypeVar("T")


class IoLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._executor = ThreadPoolExecutor(thread_name_prefix="callboard-files")
        self.loop.set_default_executor(self._executor)
        self._thread = threading.Thread(target=self.loop.run_forever, name="callboard-io", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def later(self, seconds: float, callback: Callable[[], None]) -> Future[None]:
        """Call back after a delay, unless the returned future is cancelled first."""

        async def wait() -> None:
            await asyncio.sleep(seconds)
            callback()

        return self.submit(wait())

    def close(self) -> None:
        self.submit(self._wind_down()).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        self._executor.shutdown()

    async def _wind_down(self) -> None:
        await cancel_other_tasks()
        await self.loop.shutdown_asyncgens()
