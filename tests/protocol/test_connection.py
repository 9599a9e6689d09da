"""Calls between a host and a worker, over two links that are joined directly."""

import asyncio
import time
from types import NoneType

import pytest

from callboard import Refusal
from callboard.host.cluster.connection import Connection
from callboard.protocol.cluster.calls import Method
from callboard.protocol.cluster.link import HostLink, WorkerLink

ECHO = Method("echo", bytes, bytes)
NOTE = Method("note", int, NoneType)


def on_a_link(test):
    async def main():
        broken = []
        host = Connection(HostLink(time.monotonic()), lambda packet: worker.receive(packet), broken.append)
        worker = Connection(WorkerLink(time.monotonic()), host.receive, broken.append)
        worker.flush()
        await test(host, worker, broken)

    return lambda: asyncio.run(main())


@on_a_link
async def test_calls_go_both_ways_and_keep_their_order(host, worker, broken):
    notes, large = [], bytes(5_000_000)
    for end in (host, worker):
        end.serve(ECHO, lambda data: data + bytes(notes))
        end.serve(NOTE, notes.append)
    host.notify(NOTE, 1)
    host.notify(NOTE, 2)
    assert await host.call(ECHO, b"") == b"\1\2"
    assert await worker.call(ECHO, large) == large + b"\1\2"


@on_a_link
async def test_a_handlers_error_reaches_its_caller_or_else_breaks_the_link(host, worker, broken):
    async def refuse(_):
        raise Refusal("NO_SUCH_COMMIT", "There is none.")

    worker.serve(ECHO, refuse)
    worker.serve(NOTE, lambda number: 1 / number)
    host.notify(NOTE, 0)
    for method, argument, code in ((ECHO, b"", "NO_SUCH_COMMIT"), (NOTE, 0, "INTERNAL_ERROR")):
        with pytest.raises(Refusal) as refused:
            await host.call(method, argument)
        assert refused.value.code == code
    assert len(broken) == 1


@on_a_link
async def test_a_cancelled_call_or_a_close_ends_the_handler(host, worker, broken):
    steps = asyncio.Queue()

    async def hang(_):
        steps.put_nowait("began")
        try:
            await asyncio.Event().wait()
        finally:
            steps.put_nowait("ended")

    for end in (host, worker):
        end.serve(ECHO, hang)
    call = asyncio.create_task(worker.call(ECHO, b""))
    assert await steps.get() == "began"
    call.cancel()
    assert await steps.get() == "ended"

    worker.notify(ECHO, b"")
    waiting = host.start_call(ECHO, b"")
    assert [await steps.get(), await steps.get()] == ["began", "began"]
    await host.close("It was lost.")
    assert steps.get_nowait() == "ended"
    assert waiting.exception().code == "WORKER_LOST"
