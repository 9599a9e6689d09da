"""The Child actor: one agent's life, from its start edge to its end edge.

It makes the worktree, runs the agent's turns, validates the answer, asks for one repair, and clears up.
"""

import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, TypeAlias, TypeVar

from msgspec.structs import replace

from ..protocol.base import Message
from ..protocol.errors import CallboardError
from ..protocol.messages import (
    Address,
    Assignment,
    ChildEnded,
    ChildReported,
    ChildStatus,
    ChildSteered,
    StopChild,
)
from ..protocol.ports import Working
from ..protocol.tasks import Worktree
from ..protocol.turns import (
    Answered,
    Cancel,
    Cancelled,
    Failed,
    Proceed,
    Progress,
    Recorded,
    Report,
    RequestWanted,
    Said,
    Steer,
    ToolWanted,
    Turn,
    TurnEnd,
    Verdict,
    Waiting,
)
from ..sandbox import worktrees
from ..sandbox.checker import Invalid, Valid
from .stage import Description, StageActor
from .wiring import Wiring

T = TypeVar("T")
log = logging.getLogger("callboard")


class _Begin(Message, frozen=True):
    pass


class _Isolated(Message, frozen=True):
    worktree: Worktree


class _Judged(Message, frozen=True):
    verdict: Valid | Invalid


class _Swept(Message, frozen=True):
    removed: bool


class _ErrandFailed(Message, frozen=True):
    error: str


class _GraceOver(Message, frozen=True):
    pass


_Own: TypeAlias = _Begin | _Isolated | _Judged | _Swept | _ErrandFailed | _GraceOver


class Child(StageActor):
    def __init__(self, wiring: Wiring, assignment: Assignment, run: Address) -> None:
        super().__init__(wiring.stage)
        self._wiring = wiring
        self._turn = assignment.turn
        self._current = self._turn
        """The last turn that was not a repair."""
        self._worktree_note_at = assignment.worktree_note_at
        self._repairs = assignment.repairs
        self._place = assignment.place
        self._run = run
        self._agent = wiring.agents[self._turn.setup.kind]
        self._history = list(self._turn.history)
        self._steers = list(self._turn.steers)
        """`send` messages that the conversation does not carry yet."""
        self._working: Working | None = None
        self._answer: Answered | None = None
        """The first reply, which stays the task's text even if a repair supplies its data."""
        self._repairing = False
        self._worktree: Worktree | None = None
        self._stopping: StopChild | None = None
        self._grace: Future[None] | None = None
        self._end: ChildEnded | None = None
        self._reported = False
        self._waits_for = "its worktree"
        # Not `on_start`: Pykka runs no hook if that raises.
        self.address(_Begin())

    def on_receive(self, message: _Own | Report | Steer | Recorded | Verdict | Proceed | StopChild) -> None:
        match message:
            case _Begin():
                self._begin()
            case Answered() | Failed() | Cancelled():
                self._working = None
                if not self._end:
                    self._turn_ended(message)
            case Recorded() | Verdict() | Proceed():
                if not isinstance(message, Recorded):
                    self._waits_for = self._agent_name
                if self._working:
                    self._working.tell(message)
            case Steer():
                self._steer(message)
            case _Isolated(worktree):
                self._isolated(worktree)
            case _Judged(verdict):
                self._judged(verdict)
            case _ErrandFailed(error):
                if self._end:
                    self._report(self._end)
                else:
                    self._conclude(self._ended("failed", error))
            case _Swept(removed):
                assert self._end
                self._worktree = None if removed else self._worktree
                self._report(self._end)
            case StopChild():
                self._stop_work(message)
            case _GraceOver():
                if self._working:
                    self._abandon()
            case _:
                self._progressed(message)

    def _progressed(self, report: Progress) -> None:
        match report:
            case Said():
                if not report.entry.repair:
                    self._history.append(report.entry)
                    del self._steers[: report.entry.steers]
                tools = ", ".join(report.tools)
                self._waits_for = f"its tools: {tools}" if tools else self._agent_name
            case ToolWanted():
                self._waits_for = f"approval of {report.tool}"
            case RequestWanted():
                self._waits_for = "the run's budget"
            case Waiting():
                self._waits_for = report.reason or self._agent_name
            case _:
                pass
        if not self._reported:
            self._run(ChildReported(self._turn.task_id, report))

    def _begin(self) -> None:
        if place := self._place:
            self._errand(worktrees.create(self._turn.access.workspace, place.path, place.branch), _Isolated)
        else:
            self._start_turn(self._turn)

    def _isolated(self, worktree: Worktree) -> None:
        self._worktree = worktree
        prompt, access, at = self._turn.prompt, self._turn.access, self._worktree_note_at
        workspace = worktrees.workspace_in(worktree, access.workspace)
        if at is not None:
            prompt = f"{prompt[:at]}\n\nWork in this git worktree: {workspace}{prompt[at:]}"
        self._start_turn(replace(self._turn, prompt=prompt, access=replace(access, workspace=workspace)))

    def _start_turn(self, turn: Turn) -> None:
        if self._stopping:
            self._conclude(self._as_stopped())
            return
        if not turn.repair:
            if self._history or self._steers:
                turn = replace(turn, history=tuple(self._history), steers=tuple(self._steers))
            self._current = turn
        self._waits_for = self._agent_name
        self._working = self._agent.start(turn, self.address)

    def _steer(self, steer: Steer) -> None:
        # One that comes too late goes unconfirmed, and the Run tells the sender so at the end edge.
        if not (self._answer or self._stopping or self._end):
            self._steers.append(steer.content)
            self._run(ChildSteered(self._turn.task_id))
            if self._working:
                self._working.tell(steer)

    def _turn_ended(self, end: TurnEnd) -> None:
        match end:
            case Cancelled():
                self._conclude(self._as_stopped())
            case Failed():
                error = f"The answer does not fit the schema, and its repair failed: {end.error}"
                failed = self._ended("failed", error if self._repairing and not end.fatal else end.error)
                text = failed.text or end.text
                self._conclude(replace(failed, text=text, fatal=end.fatal, limit_reached=end.limit_reached))
            case Answered() if self._steers and self._agent.converses and not self._repairing:
                # A message crossed with the answer.
                self._start_turn(self._current)
            case Answered():
                self._answer = self._answer or end
                if (schema := self._turn.setup.output_schema) is None:
                    self._conclude(self._ended("completed"))
                else:
                    self._waits_for = "the validation of its answer"
                    self._errand(self._wiring.checker.validate(schema, end.text, end.data), _Judged)

    def _judged(self, verdict: Valid | Invalid) -> None:
        assert self._answer
        if isinstance(verdict, Valid):
            self._conclude(replace(self._ended("completed"), structured=verdict.value))
        elif self._repairing or self._turn.setup.kind != "model" or not self._answer.text.strip():
            after = ", even after one repair" if self._repairing else ""
            self._conclude(
                self._ended("failed", f"The answer does not fit the schema{after}: {verdict.reason}")
            )
        else:
            self._repairing = True
            prompt = _repair_prompt().substitute(problems=verdict.reason, answer=self._answer.text)
            self._start_turn(
                replace(self._current, prompt=prompt, history=self._repairs, steers=(), repair=True)
            )

    def _stop_work(self, request: StopChild) -> None:
        if self._stopping:
            return
        # An answer that is already paid for is still validated and kept; only new turns are ruled out.
        self._stopping = request
        if self._working:
            self._working.tell(Cancel())
            grace = self._wiring.settings.grace_seconds
            self._grace = self._wiring.io.later(grace, lambda: self.address(_GraceOver()))

    def _abandon(self) -> None:
        turn = self._turn
        warning = (
            f"The agent '{turn.setup.agent or turn.setup.model}' of {turn.task_id} ({turn.name}) ignored its"
            " cancellation and was abandoned. It may still be running."
        )
        log.warning("%s", warning)
        # It may still be writing, so its worktree stays.
        self._report(replace(self._as_stopped(), warning=warning))

    def _as_stopped(self) -> ChildEnded:
        if self._stopping is None:
            return self._ended("failed", "The agent was cancelled by something other than Callboard.")
        return self._ended("interrupted" if self._stopping.interrupt else "stopped", self._stopping.reason)

    def _ended(self, status: ChildStatus, reason: str | None = None) -> ChildEnded:
        return ChildEnded(
            self._turn.task_id, status, self._answer.text if self._answer else "", reason=reason
        )

    def _conclude(self, end: ChildEnded) -> None:
        self._end = end
        # The Run sweeps a shared one, once no task can want it.
        if self._worktree and self._place and self._place.name is None:
            self._waits_for = "its worktree"
            self._errand(worktrees.remove_if_unchanged(self._turn.access.workspace, self._worktree), _Swept)
        else:
            self._report(end)

    def _report(self, end: ChildEnded) -> None:
        if not self._reported:
            self._end, self._reported = end, True
            self._run(replace(end, worktree=self._worktree) if self._worktree else end)
            self.stop()

    def _errand(self, work: Coroutine[Any, Any, T], wrap: Callable[[T], Message]) -> None:
        async def errand() -> None:
            try:
                self.address(wrap(await work))
            except Exception as error:
                self.address(_ErrandFailed(str(error) if isinstance(error, CallboardError) else repr(error)))

        self._wiring.io.submit(errand())

    @property
    def _agent_name(self) -> str:
        setup = self._turn.setup
        return f"the function {setup.agent}" if setup.kind == "function" else f"the model {setup.model}"

    def describe(self) -> Description:
        state = "stopping" if self._stopping else "repairing" if self._repairing else "working"
        turn = self._turn
        return Description(turn.task_id, turn.name, state, self._waits_for, parent=turn.run_id)

    def on_stop(self) -> None:
        self._leave("its Child actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._leave(f"its Child actor died: {exception_value!r}")

    def _leave(self, cause: str) -> None:
        if self._grace:
            self._grace.cancel()
        if not self._reported:
            self._reported = True
            if self._working:
                self._working.tell(Cancel())
            self._run(self._ended("failed", f"Internal error: {cause}"))


@cache
def _repair_prompt() -> Template:
    return Template((Path(__file__).parent / "prompts" / "repair.md").read_text("utf-8"))
