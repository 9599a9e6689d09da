"""The Child actor: a thin shell that carries out the effects of a child's decisions."""

import logging
from concurrent.futures import Future
from functools import partial

from ...protocol.cluster.workers import may_run_commands
from ...protocol.messages import Address, Assignment, ChildEnded, ChildReported, ChildSteered
from ...protocol.ports import Working
from ...sandbox.commands.background import TaskCommands
from ..shared_thread import Description, SharedThreadActor
from ..wiring import ChildWiring
from . import effects as e
from .decisions import ChildDecisions
from .io import ChildIo
from .messages import Begin, ChildMessage, GraceOver
from .prompt_files import PROMPTS

log = logging.getLogger("callboard")


class Child(SharedThreadActor):
    def __init__(self, wiring: ChildWiring, assignment: Assignment, owner: Address) -> None:
        super().__init__(wiring.shared_thread)
        self._wiring, self._assignment, self._owner = wiring, assignment, owner
        self._agent = wiring.agents[assignment.turn.setup.kind]
        self._decisions = ChildDecisions(assignment, self._agent.converses, PROMPTS)
        self._working: Working | None = None
        self._io: ChildIo | None = None
        """Made on first use, since most children need no I/O of their own."""
        turn = assignment.turn
        runs_commands = may_run_commands(turn.setup, turn.access, wiring.settings)
        self._commands = TaskCommands(turn, self.address) if runs_commands else None
        self._grace: Future[None] | None = None
        self._end_sent = False
        # Not `on_start`: Pykka runs no hook if that raises.
        self.address(Begin())

    def on_receive(self, message: ChildMessage) -> None:
        for effect in self._decisions.decide(message):
            self._carry_out(effect)
            if isinstance(effect, ChildEnded):
                self.stop_now()

    def _carry_out(self, effect: e.ChildEffect) -> None:
        match effect:
            case e.StartTurn(turn):
                self._working = self._agent.start(turn, self.address)
            case ChildEnded():
                if effect.abandoned:
                    log.warning("%s", effect.warning)
                    self._drop_commands()
                self._end_sent = True
                self._owner(effect)
            case ChildReported() | ChildSteered():
                self._owner(effect)
            case e.TellAgent(instruction):
                if self._working:
                    self._working.tell(instruction)
            case e.StartGrace():
                seconds = self._wiring.settings.grace_seconds
                self._grace = self._wiring.io.later(seconds, partial(self.address, GraceOver()))
            case e.CancelChildIo():
                if self._io:
                    self._io.cancel()
            case _:
                self._io = self._io or ChildIo(self._wiring, self._assignment, self._commands)
                self._wiring.io.submit(self._do_io(self._io, effect))

    async def _do_io(self, io: ChildIo, request: e.ChildIoRequest) -> None:
        self.address(await io.answer(request))

    def _drop_commands(self) -> None:
        """For a child that ends without clearing up."""
        if self._commands:
            self._wiring.io.submit(self._commands.close())

    def describe(self) -> Description:
        turn, decisions = self._assignment.turn, self._decisions
        waits_for = decisions.waits_for(bool(self._wiring.settings.worktree.setup))
        parent = self._assignment.parent or turn.run_id
        return Description(turn.task_id, turn.name, decisions.status, waits_for, parent=parent)

    def on_stop(self) -> None:
        self._leave("its Child actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._leave(f"its Child actor died: {exception_value!r}")

    def _leave(self, cause: str) -> None:
        if self._grace:
            self._grace.cancel()
        if not self._end_sent:
            self._drop_commands()
            for effect in self._decisions.abort(cause):
                self._carry_out(effect)
