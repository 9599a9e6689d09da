"""Closing an event loop ends its work, however far that has got."""

import asyncio

import pytest

from callboard.sandbox.processes.run import run_command
from callboard.sandbox.processes.shield import cancel_other_tasks
from support.agents import PATIENCE


@pytest.mark.parametrize("steps", range(1, 13))
def test_a_command_that_is_being_started_is_cancelled(tmp_path, steps):
    async def close_midway():
        command = asyncio.create_task(run_command(["sleep", "1000"], str(tmp_path)))
        for _ in range(steps):
            await asyncio.sleep(0)
        await cancel_other_tasks()
        return command

    # Not `asyncio.run` or `wait_for`: if this hangs, so would their own cancelling.
    loop = asyncio.new_event_loop()
    watchdog = loop.call_later(PATIENCE, loop.stop)
    try:
        assert loop.run_until_complete(close_midway()).cancelled()
    finally:
        watchdog.cancel()
        loop.close()
