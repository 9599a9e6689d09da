"""The Member actor: keeps the conversations of a member and its leaves, and starts a Child for each turn."""

import threading
from collections.abc import Mapping, Sequence
from typing import assert_never

from msgspec.structs import replace

from ...protocol import messages as m
from ...protocol.base import Message
from ...protocol.turns import Entry, Said
from ..core.child_actors import ChildActors
from ..core.effects import StartChild, TellChild
from ..core.replay import resuming_its_wait
from ..shared_thread import Description, SharedThreadActor
from ..wiring import Wiring
from .state.effects import Forget, ResumeWait


class Dismiss(Message, frozen=True):
    """The team's actor is gone. The Member stops once its children have."""


class MemberActor(SharedThreadActor):
    def __init__(
        self,
        wiring: Wiring,
        team: m.Address,
        description: Description,
        conversations: Mapping[str, Sequence[Entry]],
        remains: set[threading.Event],
    ) -> None:
        """`remains` is the Team's, so the Supervisor waits for these children even if this actor dies."""
        super().__init__(wiring.shared_thread)
        self._team = team
        self.description = description
        """As of its start. Its state is the Team's, which publishes it in its details."""
        self._conversations = {task_id: list(entries) for task_id, entries in conversations.items()}
        self._children = ChildActors(wiring, self.address, remains)
        self._dismissed = False

    def on_receive(
        self,
        message: StartChild
        | TellChild
        | Forget
        | ResumeWait
        | Dismiss
        | m.ChildReported
        | m.ChildSteered
        | m.ChildEnded,
    ) -> None:
        match message:
            case StartChild(assignment):
                turn = assignment.turn
                history = tuple(self._conversations.setdefault(turn.task_id, []))
                assignment = replace(
                    assignment, turn=replace(turn, history=history), parent=self.description.id
                )
                self._children.start(assignment)
            case TellChild(task_id, instruction):
                self._children.tell(task_id, instruction)
            case m.ChildReported(task_id, report):
                if isinstance(report, Said):
                    self._conversations[task_id].append(report.entry)
                self._team(message)
            case m.ChildSteered():
                self._team(message)
            case m.ChildEnded(task_id):
                self._children.ended(task_id)
                self._team(message)
            case Forget(task_id):
                self._conversations.pop(task_id, None)
            case ResumeWait(task_id):
                self._conversations[task_id] = list(resuming_its_wait(self._conversations[task_id]))
            case Dismiss():
                self._dismissed = True
                self._children.interrupt("The team cannot go on.")
            case _:
                assert_never(message)
        if self._dismissed and not self._children.running:
            self.stop()

    def on_stop(self) -> None:
        if not self._dismissed:
            self._lost("was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._lost(f"died: {exception_value!r}")

    def _lost(self, how: str) -> None:
        self._children.interrupt("The team cannot go on.")
        self._team(m.Fail(f"Internal error: the Member actor of {self.description.name} {how}"))
        for task_id in self._children.running:
            self._team(m.ChildEnded(task_id, "interrupted"))
