"""The Child actors that one Run or Member actor has started, here or on workers."""

import threading
from typing import Any

import pykka

from ...protocol import messages as m
from ...protocol.base import Message
from ..child.actor import Child
from ..shared_thread import address_of
from ..wiring import Wiring


class ChildActors:
    def __init__(self, wiring: Wiring, parent: m.Address, remains: set[threading.Event]) -> None:
        """The children report to `parent`. `remains` gets an event for each, which is set once it is gone."""
        self._wiring, self._parent, self._remains = wiring, parent, remains
        self.running: dict[str, pykka.ActorRef[Any]] = {}
        """By task id."""

    def start(self, assignment: m.Assignment) -> None:
        if assignment.worker and (start_remote := self._wiring.start_remote):
            child = start_remote(assignment, self._parent)
        else:
            child = Child.start(self._wiring, assignment, self._parent)
        self.running[assignment.turn.task_id] = child
        self._remains.add(child.actor_stopped)

    def tell(self, task_id: str, message: Message) -> None:
        """A message to a child that has ended is dropped."""
        if child := self.running.get(task_id):
            address_of(child)(message)

    def ended(self, task_id: str) -> None:
        self._remains.discard(self.running.pop(task_id).actor_stopped)

    def interrupt(self, reason: str) -> None:
        for task_id in self.running:
            self.tell(task_id, m.StopChild(reason, interrupt=True))
