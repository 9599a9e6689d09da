"""The Child actor: one agent's life, from its start edge to its end edge.

It makes the worktree, runs the agent's turns, validates the answer and asks for one repair, verifies the
work and sends it back, and clears up.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeAlias, TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from ...protocol.base import Json, Message
from ...protocol.errors import CallboardError
from ...protocol.evidence import VerificationReport
from ...protocol.messages import (
    Address,
    Assignment,
    ChildEnded,
    ChildNews,
    ChildReported,
    ChildStatus,
    ChildSteered,
    ConfigFilesSeen,
    SentBack,
    StopChild,
)
from ...protocol.ports import Working
from ...protocol.tasks import Worktree, WorktreePath
from ...protocol.turns import (
    Answered,
    Cancel,
    Cancelled,
    Failed,
    MayHaveWritten,
    Proceed,
    Recorded,
    Remarked,
    Report,
    RequestWanted,
    Said,
    Steer,
    ToolApproval,
    ToolRan,
    ToolResult,
    ToolWanted,
    Turn,
    TurnEnd,
    Waiting,
)
from ...sandbox.checker.pool import Invalid, Valid
from ...sandbox.git import worktrees
from ...sandbox.merge.config_files import look_at_config_files
from ...sandbox.working_copy.setup import SETUP_FAILED, WorkingCopy
from ..shared_thread import Description, SharedThreadActor
from ..wiring import Wiring
from .messages import (
    Begin,
    ChildEvent,
    GraceOver,
    IoFailed,
    Prepared,
    SchemaChecked,
    Verified,
    WorktreeReady,
    WorktreeSwept,
)
from .prompt_files import prompt as wording
from .verifier import MAX_FOLLOW_UPS, Checking, VerificationOutcome, Verifier

T = TypeVar("T")
log = logging.getLogger("callboard")


_Passed: TypeAlias = Recorded | ToolApproval | Proceed | ToolResult


class Child(SharedThreadActor):
    def __init__(self, wiring: Wiring, assignment: Assignment, run: Address) -> None:
        super().__init__(wiring.stage)
        self._wiring = wiring
        self._turn = assignment.turn
        self._work = self._turn
        """The turn as the agent gets it: in the worktree, if there is one."""
        self._worktree_note_at = assignment.worktree_note_at
        self._repairs = assignment.repairs
        self._place = assignment.place
        self._run, self._parent = run, assignment.parent
        self._agent = wiring.agents[self._turn.setup.kind]
        self._history = list(self._turn.history)
        self._steers = list(self._turn.steers)
        """`send` messages that the conversation does not carry yet."""
        self._working: Working | None = None
        self._answer: Answered | None = None
        """The reply that is being judged."""
        self._text = ""
        """The last reply's, which stays the task's text even if a repair supplies its data."""
        self._structured: Json = UNSET
        self._late: list[Steer] = []
        self._repairing = self._repaired = False
        # After a follow-up, a recorded repair may be that of an earlier answer.
        self._may_repair = self._turn.setup.kind == "model" and not (self._repairs and assignment.follow_ups)
        rules = self._turn.setup.verification
        self._verifier = Verifier(rules, assignment, wiring.io.loop, self.address) if rules else None
        self._verification: VerificationReport | None = None
        self._tools_ran = list(assignment.tools_ran)
        self._follow_ups = list(assignment.follow_ups)
        self._worktree: Worktree | None = None
        self._stopping: StopChild | None = None
        self._stop_asked: Future[None] = Future()
        self._grace: Future[None] | None = None
        self._end: ChildEnded | None = None
        self._reported = False
        self._may_have_written = bool(self._turn.history) and self._turn.access.permissions != "read"
        """A conversation that goes on may have written before its host was lost."""
        self._waits_for = "its worktree"
        # Not `on_start`: Pykka runs no hook if that raises.
        self.address(Begin())

    def on_receive(
        self, message: ChildEvent | Report | ChildNews | Checking | Steer | _Passed | StopChild
    ) -> None:
        match message:
            case Begin():
                self._begin()
            case Answered() | Failed() | Cancelled():
                self._working = None
                if not self._end:
                    self._turn_ended(message)
            case Recorded() | ToolApproval() | Proceed():
                if not isinstance(message, Recorded):
                    self._waits_for = self._agent_name
                if isinstance(message, ToolApproval) and message.request < 0 and self._verifier:
                    self._verifier.settle(message)
                elif self._working:
                    self._working.tell(message)
            case ToolResult():
                if self._working:
                    self._working.tell(message)
            case Steer():
                self._steer(message)
            case WorktreeReady(copy):
                self._isolated(copy)
            case Prepared():
                self._start_turn()
            case SchemaChecked(verdict):
                self._judged(verdict)
            case Checking(command):
                self._waits_for = f"the check {command}"
            case Verified(ruling):
                self._ruled(ruling)
            case IoFailed(error, fatal):
                if self._end:
                    self._report(self._end)
                else:
                    self._conclude(replace(self._ended("failed", error), fatal=fatal))
            case WorktreeSwept(removed):
                assert self._end
                self._worktree = None if removed else self._worktree
                self._report(self._end)
            case ConfigFilesSeen():
                assert self._end
                self._progressed(message)
                self._conclude(self._end)
            case StopChild():
                self._stop_work(message)
            case GraceOver():
                if self._working:
                    self._abandon()
            case _:
                # Anything else would fail the whole run, where it should fail only this task.
                assert isinstance(message, ChildNews)
                self._progressed(message)

    def _progressed(self, report: ChildNews) -> None:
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
            case MayHaveWritten():
                self._may_have_written = True
            case ToolRan():
                self._tools_ran.append(report)
            case _:
                pass
        if not self._reported:
            self._run(ChildReported(self._turn.task_id, report))

    def _begin(self) -> None:
        if place := self._place:
            self._waits_for = "its worktree" + ("'s set-up" if self._wiring.settings.worktree.setup else "")
            self._errand(self._open(place), WorktreeReady)
        else:
            self._prepare()

    async def _open(self, place: WorktreePath) -> WorkingCopy | None:
        """On the I/O loop. A set-up can take minutes, so a stop cancels it."""
        turn, wiring = self._turn, self._wiring
        opening = asyncio.create_task(
            wiring.working_copies.open(turn.run_id, turn.access, place, wiring.settings.worktree)
        )
        self._stop_asked.add_done_callback(lambda _: wiring.io.loop.call_soon_threadsafe(opening.cancel))
        await asyncio.wait([opening])
        return None if opening.cancelled() else opening.result()

    def _isolated(self, copy: WorkingCopy | None) -> None:
        if copy is None:
            self._conclude(self._as_stopped())
            return
        self._worktree = copy.worktree
        for warning in copy.warnings:
            self._progressed(Remarked(warning))
        prompt, at = self._turn.prompt, self._worktree_note_at
        if at is not None:
            # A model's tools show the worktree at the project's path. Other agents use the files directly.
            folder = (self._turn if self._turn.setup.kind == "model" else copy).access.workspace
            prompt = f"{prompt[:at]}\n\nWork in this git worktree: {folder}{prompt[at:]}"
        self._work = replace(self._turn, prompt=prompt, access=copy.access)
        self._prepare()

    def _prepare(self) -> None:
        if self._verifier and self._verifier.needs_baseline and not self._stopping:
            self._waits_for = "a baseline of its workspace"
            self._errand(self._verifier.prepare(self._work.access), lambda _: Prepared())
        else:
            self._start_turn()

    def _start_turn(self) -> None:
        turn, steers = self._work, self._steers
        if self._follow_ups and not self._agent.converses:
            turn = replace(turn, prompt=f"{turn.prompt}\n\n{self._follow_ups[-1]}")
            steers = [steer for steer in steers if steer not in self._follow_ups]
        self._start(replace(turn, history=tuple(self._history), steers=tuple(steers)))

    def _start(self, turn: Turn) -> None:
        if self._stopping:
            self._conclude(self._as_stopped())
            return
        self._waits_for = self._agent_name
        self._working = self._agent.start(turn, self.address)

    def _steer(self, steer: Steer) -> None:
        if self._answer or self._stopping or self._end:
            # Unless a follow-up comes, it goes unconfirmed, and the Run tells the sender so at the end edge.
            self._late.append(steer)
        else:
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
                text = failed.text if self._repairing else end.text or failed.text
                failed = replace(failed, text=text, fatal=end.fatal, limit_reached=end.limit_reached)
                self._conclude(replace(failed, resumable=end.resumable))
            case Answered() if self._steers and self._agent.converses and not self._repairing:
                # A message crossed with the answer.
                self._start_turn()
            case Answered():
                self._answer = self._answer or end
                self._text = self._answer.text
                if (schema := self._turn.setup.output_schema) is None:
                    self._verify()
                else:
                    self._waits_for = "the validation of its answer"
                    self._errand(self._wiring.checker.validate(schema, end.text, end.data), SchemaChecked)

    def _judged(self, verdict: Valid | Invalid) -> None:
        if isinstance(verdict, Valid):
            self._repaired = self._repairing
            self._structured, self._repairing = verdict.value, False
            self._verify()
        elif self._may_repair and self._text.strip():
            self._repairing, self._may_repair = True, False
            prompt = wording("repair").substitute(problems=verdict.reason, answer=self._text)
            self._start(replace(self._work, prompt=prompt, history=self._repairs, steers=(), repair=True))
        else:
            after = ", even after one repair" if self._repairing else ""
            self._conclude(
                self._ended("failed", f"The answer does not fit the schema{after}: {verdict.reason}")
            )

    def _verify(self) -> None:
        if self._verifier:
            self._waits_for = "its verification"
            self._errand(
                self._verifier.verify(self._work.access, self._text, tuple(self._tools_ran)), Verified
            )
        else:
            self._conclude(
                replace(self._ended("completed"), structured=self._structured, repaired=self._repaired)
            )

    def _ruled(self, ruling: VerificationOutcome | None) -> None:
        if ruling is None:
            self._conclude(self._as_stopped())
            return
        report = self._verification = ruling.report
        count = len(self._follow_ups)
        if report.ok or report.enforcement == "warn" or ruling.doubtful:
            ended = self._ended("completed" if report.ok else "completed_unverified")
            self._conclude(replace(ended, structured=self._structured, repaired=self._repaired))
        elif ruling.follow_up is None or count >= MAX_FOLLOW_UPS:
            after = f" after {count} follow-up{'s' * (count > 1)}" if count else ""
            self._conclude(self._ended("failed", f"Verification failed{after}: {' '.join(report.reasons)}"))
        elif self._stopping:
            self._conclude(self._as_stopped())
        else:
            self._send_back(SentBack(report.reasons, ruling.follow_up))

    def _send_back(self, sent: SentBack) -> None:
        self._progressed(sent)
        self._follow_ups.append(sent.follow_up)
        if self._agent.converses:
            self._steers.append(sent.follow_up)
        self._answer = None
        late, self._late = self._late, []
        for steer in late:
            self._steer(steer)
        self._start_turn()

    def _stop_work(self, request: StopChild) -> None:
        if self._stopping:
            return
        # An answer that is already paid for is still validated and kept; new turns and checks are ruled out.
        self._stopping = request
        self._stop_asked.cancel()
        if self._verifier:
            self._verifier.cancel()
        if self._working:
            self._working.tell(Cancel())
            grace = self._wiring.settings.grace_seconds
            self._grace = self._wiring.io.later(grace, lambda: self.address(GraceOver()))

    def _abandon(self) -> None:
        turn = self._turn
        warning = (
            f"The agent '{turn.setup.agent or turn.setup.model}' of {turn.task_id} ({turn.name}) ignored its"
            " cancellation and was abandoned. It may still be running."
        )
        log.warning("%s", warning)
        self._let_go()
        # It may still be writing, so its worktree stays.
        self._report(replace(self._as_stopped(), warning=warning, abandoned=True))

    def _let_go(self) -> None:
        """A second `Cancel` tells the agent that no call of a lent tool will be answered any more."""
        if self._working:
            if not self._stopping:
                self._working.tell(Cancel())
            self._working.tell(Cancel())

    def _as_stopped(self) -> ChildEnded:
        if self._stopping is None:
            return self._ended("failed", "The agent was cancelled by something other than Callboard.")
        return self._ended("interrupted" if self._stopping.interrupt else "stopped", self._stopping.reason)

    def _ended(self, status: ChildStatus, reason: str | None = None) -> ChildEnded:
        return ChildEnded(
            self._turn.task_id, status, self._text, reason=reason, verification=self._verification
        )

    def _conclude(self, end: ChildEnded) -> None:
        self._end = end
        if self._may_have_written:
            self._may_have_written, self._waits_for = False, "a look at the files that it changed"
            look = asyncio.to_thread(look_at_config_files, self._turn.access.workspace, self._worktree)
            self._errand(look, lambda seen: seen)
            return
        # The verification sees changes that the sweep would take for caches, such as in `node_modules`.
        changed = self._verification is not None and bool(self._verification.changed_paths)
        # The Run sweeps a shared one, once no task can want it.
        if self._worktree and self._place and self._place.name is None and not changed:
            self._waits_for = "its worktree"
            self._errand(
                worktrees.remove_if_unchanged(self._turn.access.workspace, self._worktree), WorktreeSwept
            )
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
            except CallboardError as error:
                self.address(IoFailed(str(error), fatal=error.code == SETUP_FAILED))
            except Exception as error:
                self.address(IoFailed(repr(error)))

        self._wiring.io.submit(errand())

    @property
    def _agent_name(self) -> str:
        setup = self._turn.setup
        kind = {"function": "function", "acp": "ACP agent"}.get(setup.kind)
        return f"the {kind} {setup.agent}" if kind else f"the model {setup.model}"

    def describe(self) -> Description:
        state = "stopping" if self._stopping else "repairing" if self._repairing else "working"
        turn = self._turn
        return Description(
            turn.task_id, turn.name, state, self._waits_for, parent=self._parent or turn.run_id
        )

    def on_stop(self) -> None:
        self._leave("its Child actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._leave(f"its Child actor died: {exception_value!r}")

    def _leave(self, cause: str) -> None:
        if self._grace:
            self._grace.cancel()
        if not self._reported:
            self._reported = True
            self._stop_asked.cancel()
            if self._verifier:
                self._verifier.cancel()
            self._let_go()
            self._run(self._ended("failed", f"Internal error: {cause}"))
