"""An actor on the shared thread must behave as Pykka's own `ThreadingActor` does."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pykka
import pytest

from callboard.actors.shared_thread import SharedThread, SharedThreadActor


class Behaviour:
    def on_start(self):
        self.log.append("start")

    def on_receive(self, message):
        if isinstance(message, BaseException):
            raise message
        if isinstance(message, threading.Event):
            message.wait()
        else:
            self.log.append(message)
        return message

    def on_stop(self):
        self.log.append("stop")
        self.over.set()

    def on_failure(self, kind, error, traceback):
        self.log.append(f"failure {kind.__name__}")
        self.over.set()


class Threaded(Behaviour, pykka.ThreadingActor):
    def __init__(self, thread, log, over):
        super().__init__()
        self.log, self.over = log, over


class Shared(Behaviour, SharedThreadActor):
    def __init__(self, thread, log, over):
        super().__init__(thread)
        self.log, self.over = log, over


@pytest.fixture
def thread():
    thread = SharedThread()
    yield thread
    thread.close()


@pytest.fixture(params=[Threaded, Shared])
def actor(request, thread):
    log, over = [], threading.Event()
    ref = request.param.start(thread, log, over)
    yield ref, log, over
    ref.stop()


def test_messages_come_in_order_and_stop_queues_behind_them(actor):
    ref, log, _ = actor
    for number in range(100):
        ref.tell(number)
    assert ref.stop()
    assert log == ["start", *range(100), "stop"]
    assert ref not in pykka.ActorRegistry.get_all()
    with pytest.raises(pykka.ActorDeadError):
        ref.tell("late")


def test_an_error_in_an_ask_goes_to_the_caller(actor):
    ref, _, _ = actor
    with pytest.raises(KeyError):
        ref.ask(KeyError(), timeout=30)
    assert ref.ask("alive", timeout=30) == "alive"


def test_an_error_in_a_tell_kills_the_actor_and_fails_queued_asks(actor):
    ref, log, _ = actor
    hold = threading.Event()
    ref.tell(hold)
    ref.tell(KeyError())
    queued = ref.ask("queued", block=False)
    hold.set()
    with pytest.raises(pykka.ActorDeadError):
        queued.get(timeout=30)
    assert log == ["start", "failure KeyError"]


def test_a_base_exception_kills_only_its_own_actor(thread):
    over = threading.Event()
    victim, bystander = Shared.start(thread, [], over), Shared.start(thread, [], threading.Event())
    victim.tell(asyncio.CancelledError())
    assert over.wait(30)
    assert bystander.ask("alive", timeout=30) == "alive"
    bystander.stop()


def test_every_waiter_learns_that_an_actor_has_stopped(actor):
    ref, _, _ = actor
    assert not ref.actor_stopped.wait(0)
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(ref.actor_stopped.wait, timeout) for timeout in (None, 30, None)]
        ref.stop()
        assert [each.result(30) for each in waits] == [True] * 3


def test_a_callback_waits_for_the_turns_that_are_due_only_on_the_shared_thread(thread, monkeypatch):
    monkeypatch.setattr("callboard.actors.shared_thread.STUCK_SECONDS", 30)
    log, over = [], threading.Event()
    ref = Shared.start(thread, log, over)
    ref.ask("first", timeout=30)

    def burst():
        ref.tell("due")
        thread.after_due_turns(lambda: log.append("after"))

    thread.between_turns(burst)
    thread.between_turns(lambda: None)
    thread.after_due_turns(lambda: log.append("at once"))
    assert log == ["start", "first", "due", "after", "at once"]
    ref.stop()
