"""The rehearsal agent, driven from another thread as a Child drives it."""

import asyncio
import json
import queue
import threading
from collections.abc import Iterator

import pytest
from msgspec import UNSET

from callboard.agents.rehearsal import RehearsalAgent
from callboard.protocol.ports import Working
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import Access, Answered, Cancel, Cancelled, Failed, Report, Steer, Turn
from callboard.sandbox.checker.pool import Checker

SCHEMA = {"type": "object", "properties": {"real": {"type": "boolean"}}}


class CountingChecker(Checker):
    def __init__(self) -> None:
        super().__init__()
        self.asked = 0
        self.gate = asyncio.Event()
        self.gate.set()

    async def placeholder(self, schema: object) -> object:
        self.asked += 1
        await self.gate.wait()
        return await super().placeholder(schema)


class Rig:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.checker = CountingChecker()
        self.agent = RehearsalAgent(self.loop, self.checker)

    def start(self, schema: object = None) -> tuple[Working, queue.SimpleQueue[Report]]:
        reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        setup = Setup("rehearsal", output_schema=schema)
        turn = Turn("run-1", "task-1", "audit a.py", "Look.", setup, Access(".", "read"))
        return self.agent.start(turn, reports.put), reports

    def close(self) -> None:
        for closing in (self.agent.close(), self.checker.close()):
            asyncio.run_coroutine_threadsafe(closing, self.loop).result()


@pytest.fixture
def rig() -> Iterator[Rig]:
    rig = Rig()
    thread = threading.Thread(target=rig.loop.run_forever)
    thread.start()
    yield rig
    rig.close()
    rig.loop.call_soon_threadsafe(rig.loop.stop)
    thread.join()
    rig.loop.close()


def test_a_text_answer_is_labelled_and_needs_no_process(rig):
    answer = rig.start()[1].get()
    assert answer.text.startswith("[rehearsal]")
    assert "audit a.py" in answer.text
    assert answer.data is UNSET
    assert not rig.checker.pids


def test_turns_with_one_schema_share_its_placeholder(rig):
    answers = [reports.get() for _, reports in [rig.start(SCHEMA) for _ in range(35)]]
    answers.append(rig.start(SCHEMA)[1].get())
    assert all(answer.data == json.loads(answer.text) == {"real": True} for answer in answers)
    assert rig.checker.asked == 1


def test_a_schema_that_nothing_fits_fails_only_its_task(rig):
    end = rig.start({"enum": []})[1].get()
    assert isinstance(end, Failed)
    assert "cannot make up data" in end.error
    assert not end.fatal


def test_a_cancelled_turn_ends_once_and_leaves_the_others_their_answer(rig):
    rig.checker.gate.clear()
    (first, first_reports), (second, second_reports) = rig.start(SCHEMA), rig.start(SCHEMA)
    first.tell(Cancel())
    first.tell(Cancel())
    second.tell(Steer("Hurry."))
    assert first_reports.get() == Cancelled()
    rig.loop.call_soon_threadsafe(rig.checker.gate.set)
    assert isinstance(second_reports.get(), Answered)
    second.tell(Cancel())
    rig.close()
    assert first_reports.empty()
    assert second_reports.empty()


def test_close_ends_an_abandoned_turn(rig):
    rig.checker.gate.clear()
    _, reports = rig.start(SCHEMA)
    rig.close()
    assert isinstance(reports.get_nowait(), Failed)
