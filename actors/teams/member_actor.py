"""The Member actor: keeps a member's conversation and its leaves', and starts a Child for each turn."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import assert_never

import pykka
from msgspec.structs import replace

from ...protocol import messages as m
from ...protocol.base import Message
from ...protocol.turns import Entry, Said
from ..child.actor import Child
from ..core.effects import StartChild, TellChild
from ..shared_thread import Description, SharedThreadActor, address_of
from ..wiring import Wiring
from .state.effects import Forget


class Dismiss(Message, frozen=True):
    """The team's actor is gone. The Member stops once its children have."""


class MemberActor(SharedThreadActor):
    def __init__(
        self,
        wiring: Wiring,
        team: m.Address,
        describe: Callable[[], Description],
        conversations: Mapping[str, Sequence[Entry]],
        living: set[threading.Event],
    ) -> None:
        """`living` holds, for each of its children, what is set once that is gone."""
        super().__init__(wiring.stage)
        self._wiring = wiring
        self._team = team
        self._describe = describe
        self._conversations = {task_id: list(entries) for task_id, entries in conversations.items()}
        self._children: dict[str, pykka.ActorRef[Child]] = {}
        self._living = living
        self._dismissed = False

    def on_receive(
        self,
        message: StartChild | TellChild | Forget | Dismiss | m.ChildReported | m.ChildSteered | m.ChildEnded,
    ) -> None:
        match message:
            case StartChild(assignment):
                turn = assignment.turn
                history = tuple(self._conversations.setdefault(turn.task_id, []))
                assignment = replace(
                    assignment, turn=replace(turn, history=history), parent=self.describe().id
                )
                child = self._children[turn.task_id] = Child.start(self._wiring, assignment, self.address)
                self._living.add(child.actor_stopped)
            case TellChild(task_id, instruction):
                if child := self._children.get(task_id):
                    address_of(child)(instruction)
            case m.ChildReported(task_id, report):
                if isinstance(report, Said):
                    self._conversations[task_id].append(report.entry)
                self._team(message)
            case m.ChildSteered():
                self._team(message)
            case m.ChildEnded(task_id):
                self._living.discard(self._children.pop(task_id).actor_stopped)
                self._team(message)
            case Forget(task_id):
                self._conversations.pop(task_id, None)
            case Dismiss():
                self._dismissed = True
                self._stop_children()
            case _:
                assert_never(message)
        if self._dismissed and not self._children:
            self.stop()

    def describe(self) -> Description:
        return self._describe()

    def _stop_children(self) -> None:
        for child in self._children.values():
            address_of(child)(m.StopChild("The team cannot go on.", interrupt=True))

    def on_stop(self) -> None:
        if not self._dismissed:
            self._lost("was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._lost(f"died: {exception_value!r}")

    def _lost(self, how: str) -> None:
        self._stop_children()
        self._team(m.Fail(f"Internal error: the Member actor of {self.describe().name} {how}"))
        for task_id in self._children:
            self._team(m.ChildEnded(task_id, "interrupted"))
