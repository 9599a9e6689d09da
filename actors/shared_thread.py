"""Pykka actors that take turns on one thread.

A thread for each child would cost most of a fan-out's time. These actors keep their own ordered
mailboxes and run Pykka's own loop, so they start, fail and stop as a `ThreadingActor` does. This is
the only module that touches Pykka's private hooks.

Other threads never read an actor's state. They read the immutable values that it publishes between turns:
whenever a reader asks, and soon after each change, so that a recent one is there if the thread gets stuck.
"""

# pyright: reportPrivateUsage=false

import itertools
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

import pykka
from pykka._envelope import Envelope

from ..protocol.base import Message
from ..protocol.messages import Address

log = logging.getLogger("callboard")
T = TypeVar("T")
_numbers = itertools.count(1)

STUCK_SECONDS = 1.0
"""An actor whose turn has lasted longer is reported as stuck."""
_PUBLISH_SECONDS = 0.25
_PUBLISH_SHARE = 0.005
"""Unless a reader asks, publishing happens at most that often, and takes at most this share of the time."""


class Description(NamedTuple):
    """What operators see of an actor."""

    id: str
    name: str | None
    state: str
    waits_for: str | None = None
    parent: str | None = None


class SharedThread:
    """The shared thread. No handler on it may block."""

    def __init__(self) -> None:
        self.turn: tuple[SharedThreadActor, float] | None = None
        """Whose turn it is, and since when by the monotonic clock."""
        self._actors: dict[SharedThreadActor, None] = {}
        self._changed: dict[SharedThreadActor, None] = {}
        """The actors that have had a turn since they last published."""
        self._publish_seconds = _PUBLISH_SECONDS
        self._closing = threading.Event()
        self._due: queue.SimpleQueue[SharedThreadActor | Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="callboard-actors", daemon=True)
        self._timer = threading.Thread(target=self._keep_publishing, name="callboard-publish", daemon=True)
        self._thread.start()
        self._timer.start()

    @property
    def actors(self) -> "tuple[SharedThreadActor, ...]":
        """The living ones, oldest first. Any thread may ask, since copying a dict is atomic."""
        return tuple(self._actors.copy())

    def between_turns(self, read: Callable[[], T]) -> T | None:
        """Call `read` on the shared thread, after the turns that are due. None if the thread is stuck."""
        turn = self.turn
        patience = STUCK_SECONDS - (time.monotonic() - turn[1] if turn else 0)
        if patience <= 0 or not self._thread.is_alive():
            return None
        result = Future[T]()

        def call() -> None:
            try:
                result.set_result(read())
            except Exception as error:
                result.set_exception(error)

        self._due.put(call)
        return result.result() if wait([result], patience).done else None

    def after_due_turns(self, callback: Callable[[], None]) -> None:
        """In a handler, call back after the turns that are due; on another thread, now. It may not raise."""
        if threading.get_ident() == self._thread.ident:
            self._due.put(callback)
        else:
            callback()

    def refresh(self) -> bool:
        """Have the actors publish now. False if the thread is stuck, so their last values stand."""
        return self.between_turns(self._publish) is not None

    def _run(self) -> None:
        while due := self._due.get():
            if callable(due):
                due()
            else:
                self.turn = due, time.monotonic()
                due._take_turn()
                self.turn = None
            due = None

    def _keep_publishing(self) -> None:
        """On a thread of its own, as a timeout on the shared thread's every wait would slow each step."""
        while not self._closing.wait(self._publish_seconds):
            if self._changed:
                self.refresh()

    def _publish(self) -> bool:
        began = time.thread_time()
        while self._changed:
            self._changed.popitem()[0]._publish()
        self._publish_seconds = max(_PUBLISH_SECONDS, (time.thread_time() - began) / _PUBLISH_SHARE)
        return True

    def close(self) -> None:
        self._closing.set()
        self._timer.join()
        self._due.put(None)
        self._thread.join()


class _TurnOver(Exception):
    pass


class _Latch(threading.Event):
    """An event that is never cleared. It needs no `Condition`, which is slow to make for every child."""

    def __init__(self) -> None:
        self._is_set = False
        self._gate = threading.Lock()
        self._gate.acquire()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        """Only one thread may call it."""
        if not self._is_set:
            self._is_set = True
            self._gate.release()

    def wait(self, timeout: float | None = None) -> bool:
        if not self._is_set and self._gate.acquire(timeout=-1 if timeout is None else max(timeout, 0)):
            self._gate.release()
        return self._is_set


class _Inbox:
    def __init__(self) -> None:
        self.envelopes: deque[Envelope[Any]] = deque()
        self.actor: SharedThreadActor | None = None
        self.allowance = 0
        self.due = False
        """Its actor is in line for a turn. Cleared before the turn counts its messages, so none is missed."""

    def put(self, envelope: Envelope[Any], /) -> None:
        self.envelopes.append(envelope)
        if not self.due and (actor := self.actor):
            self.due = True
            actor._shared._due.put(actor)

    def get(self) -> Envelope[Any]:
        if not self.allowance:
            raise _TurnOver
        self.allowance -= 1
        return self.envelopes.popleft()

    def empty(self) -> bool:
        return not self.envelopes

    def qsize(self) -> int:
        return len(self.envelopes)


class SharedThreadActor(pykka.Actor):
    """Its hooks and `on_receive` run on the shared thread; `__init__` runs on the caller's."""

    description = Description("actor", None, "running")
    """Published: any thread may read it."""

    def __init__(self, thread: SharedThread) -> None:
        # What Pykka's `__init__` sets. Its random id would be a system call, and give up the GIL, for each.
        self.actor_urn = f"urn:callboard:{next(_numbers)}"
        self.actor_inbox = self._inbox = _Inbox()
        self.actor_stopped = _Latch()
        self._actor_ref = pykka.ActorRef(self)
        self._shared = thread
        self._begun = False
        self.born = time.monotonic()
        self.address = address_of(self._actor_ref)

    @property
    def kind(self) -> str:
        return type(self).__name__.removesuffix("Actor")

    def describe(self) -> Description:
        """Called at its start, and then on the shared thread, between turns."""
        return self.description

    def publish_details(self) -> None:
        """Publish anything else that operators see, such as its queue. Called with `describe`."""

    def after_turn(self) -> None:
        """Called when it has handled the messages of a turn and lives on, so it must be quick."""

    def stop_now(self) -> None:
        """Like `stop`, but the messages in its mailbox are dropped. Only its own handler may call it."""
        self._stop()

    def _publish(self) -> None:
        try:
            self.description = self.describe()
            self.publish_details()
        except Exception:
            # A bug here must end neither the actor nor the thread.
            log.exception("An actor could not describe itself.")

    @property
    def mailbox_depth(self) -> int:
        return self._inbox.qsize()

    @staticmethod
    def _create_actor_inbox() -> _Inbox:
        return _Inbox()

    @staticmethod
    def _create_future() -> pykka.Future[Any]:
        return pykka.ThreadingFuture()

    def _start_actor_loop(self) -> None:
        self._publish()
        self._inbox.actor, self._inbox.due = self, True
        self._shared._actors[self] = None
        self._shared._due.put(self)

    def _take_turn(self) -> None:
        """Handle the messages that are here now. Those that come meanwhile wait for the next turn."""
        inbox = self._inbox
        inbox.due = False
        self._shared._changed[self] = None
        if not self._begun:
            self._begun = True
            self._actor_loop_setup()
        if inbox.envelopes:
            inbox.allowance = len(inbox.envelopes)
            try:
                self._actor_loop_running()
            except _TurnOver:
                self.after_turn()
                return
        if self.actor_stopped.is_set():
            inbox.actor = None
            self._shared._actors.pop(self, None)
            del self._shared._changed[self]
            inbox.allowance = -1
            self._actor_loop_teardown()

    def _handle_receive(self, message: Any) -> Any:
        try:
            # Pykka would first try each of its own kinds of message.
            return (
                self.on_receive(message) if isinstance(message, Message) else super()._handle_receive(message)
            )
        except Exception:
            raise
        except BaseException as error:
            # Pykka would answer this by stopping every actor in the process, the host's own too.
            raise RuntimeError(f"{type(error).__name__} in a handler") from error


def address_of(ref: pykka.ActorRef[Any]) -> Address:
    """`ref.tell`, less its error: a message to a stopped actor is dropped."""
    stopped, put = ref.actor_stopped.is_set, ref.actor_inbox.put

    def tell(message: Message) -> None:
        if not stopped():
            put(Envelope(message))

    return tell
