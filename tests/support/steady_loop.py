"""An event loop for tests of short timeouts, whose client and server share it."""

import asyncio
import selectors
import time


class _Selector(selectors.DefaultSelector):
    waited = 0.0

    def select(self, timeout=None):
        began = time.monotonic()
        ready = super().select(timeout)
        passed = time.monotonic() - began
        self.waited += passed if timeout is None else min(passed, timeout)
        return ready


class SteadyLoop(asyncio.SelectorEventLoop):
    """Its clock runs only while it waits, and never past its next timer, so a stall makes nothing late."""

    def __init__(self):
        super().__init__(_Selector())

    def time(self):
        return self._selector.waited


def run_steadily(main):
    with asyncio.Runner(loop_factory=SteadyLoop) as runner:
        return runner.run(main)
