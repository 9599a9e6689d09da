"""Pykka actors that take turns on one thread.

A thread for each child would cost most of a fan-out's time. These actors keep their own ordered
mailboxes and run Pykka's own loop, so they start, fail and stop as a `ThreadingActor` does. This is
the only module that touches Pykka's private hooks.
"""

# pyright: reportPrivateUsage=false

import queue
import threading
import time
from collections import deque
from typing import Any, NamedTuple

import pykka
from pykka._envelope import Envelope

from ..protocol.base import Message
from ..protocol.messages import Address


class Description(NamedTuple):
    id: str
    name: str | None
    state: str
    waits_for: str | None = None
    parent: str | None = None


class SharedThread:
    """The shared thread. No handler on it may block."""

    def __init__(self) -> None:
        self.actors: dict[SharedThreadActor, None] = {}
        """The living ones, oldest first. Other threads may take a copy."""
        self.turn: tuple[SharedThreadActor, float] | None = None
        """Whose turn it is, and since when by the monotonic clock."""
        self._due: queue.SimpleQueue[SharedThreadActor | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._play, name="callboard-actors", daemon=True)
        self._thread.start()

    def _play(self) -> None:
        while actor := self._due.get():
            self.turn = actor, time.monotonic()
            actor._take_turn()
            self.turn = actor = None

    def close(self) -> None:
        self._due.put(None)
        self._thread.join()


class _TurnOver(Exception):
    pass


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
            actor._stage._due.put(actor)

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
    """Its hooks and `on_receive` run on the stage's thread; `__init__` runs on the caller's."""

    def __init__(self, stage: SharedThread) -> None:
        super().__init__()
        self._stage = stage
        self._begun = False
        self.born = time.monotonic()
        assert isinstance(self.actor_inbox, _Inbox)
        self._inbox = self.actor_inbox
        self.address = address_of(self.actor_ref)

    def describe(self) -> Description:
        """For operators. It runs on their thread, so that it works while the stage is stuck: only read."""
        return Description(type(self).__name__.lower(), None, "running")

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
        self._inbox.actor, self._inbox.due = self, True
        self._stage.actors[self] = None
        self._stage._due.put(self)

    def _take_turn(self) -> None:
        """Handle the messages that are here now. Those that come meanwhile wait for the next turn."""
        inbox = self._inbox
        inbox.due = False
        if not self._begun:
            self._begun = True
            self._actor_loop_setup()
        if inbox.envelopes:
            inbox.allowance = len(inbox.envelopes)
            try:
                self._actor_loop_running()
            except _TurnOver:
                return
        if self.actor_stopped.is_set():
            inbox.actor = None
            self._stage.actors.pop(self, None)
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
