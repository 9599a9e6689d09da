"""The lifecycle of a run or a team: pausing, resuming, draining, being interrupted, stopping, finishing.

To drain is to start nothing more, wait until no paid work would be lost, and then be interrupted. An
interrupted run has no actor, and can be resumed.
"""

from typing import Literal, Protocol, TypeAlias

from ...protocol import events
from ...protocol import messages as m
from ...protocol.base import Json
from ...protocol.events import PauseCause, RunEnding, RunLimit
from ...protocol.limits import MAX_SUMMARY_CHARS
from ...protocol.script_events import ErrorOrigin
from ...protocol.values import as_text, clip
from ...protocol.views.snapshot import Snapshot
from .approvals import Approvals
from .effects import Finish, Respond
from .endings import record_ending
from .ledger import Ledger
from .outbox import Outbox

LifecycleMessage: TypeAlias = m.Control | m.Drain | m.Interrupt | m.Fail | m.ClusterLost
WindDown: TypeAlias = Literal["stop", "fail", "fail gently", "interrupt"]
"""Why work ends. In a gentle failure, children whose results were awaited may finish: they are paid for."""

_MOST_REASON_CHARS = 2000


class Workload(Protocol):
    """What the lifecycle governs: a script with its tasks, or a team with its members."""

    def brief(self) -> Snapshot: ...

    def full(self) -> Snapshot: ...

    def withdraw_requests(self, answer: m.Answer | None = None) -> None:
        """Take back every request for a slot. `answer` gets True once none can be granted."""
        ...

    def wind_down(self, why: WindDown) -> None:
        """Stop what is running. It is called again if a harsher reason follows."""
        ...

    def instruct(self, request: m.Send | m.GiveOrder) -> None:
        """Carry out and answer a person's message or order."""
        ...


class Lifecycle:
    """Decides whether work may start, and how the run ends.

    It spends only through the ledger that it is given, and every outside cause of an end arrives through
    `decide`. So a run that belongs to a team has the team's budget behind `ledger`, and is passed the team's
    `Stop`, `Drain` and `Interrupt`.
    """

    def __init__(self, out: Outbox, ledger: Ledger, approvals: Approvals, workload: Workload) -> None:
        self._out = out
        self._state = out.state
        self._ledger = ledger
        self._approvals = approvals
        self._workload = workload
        self.draining: str | None = None
        self.interrupted: str | None = None
        """Each holds its reason, once it applies."""
        self.closed = False
        """No new work is taken on, because the run is ending."""
        self._settled = False
        """Neither a stop nor a failure can change how it ends."""
        self.cut_short: str | None = None
        """The reason given to `interrupt`, whether or not that decided the outcome."""
        self.finished = False

    @property
    def may_start(self) -> bool:
        return self._state.status == "running" and not (self.draining or self.closed)

    def decide(self, message: LifecycleMessage) -> None:
        match message:
            case m.Fail(error):
                self.fail(error)
            case m.Drain(reason):
                self.drain(reason)
            case m.Interrupt(reason):
                self.interrupt(reason)
            case m.ClusterLost(reason):
                self.pause_itself("cluster", f"its cluster, which is gone: {reason}")
            case _:
                self.control(message)

    def control(self, request: m.Control) -> None:
        """Answer a request from outside, exactly once. This also works after the finish."""
        going, accepted = not self.closed, True
        match request:
            case m.Describe(brief):
                accepted = self._workload.brief() if brief else self._workload.full()
            case m.Pause() if going and self._state.status == "running":
                self._out.record(events.RunPaused(self._state.run_id))
                self._workload.withdraw_requests(request.answer)
                return
            case m.Resume() if going and self._state.status == "paused" and not self.draining:
                self._out.record(events.RunResumed(self._state.run_id))
            case m.Stop(reason) if not self._settled:
                self.stop(reason)
            case m.GiveAnswer(question_id, value) if going:
                accepted = self._approvals.answer(question_id, value)
            case m.Send() | m.GiveOrder() if not self.finished:
                self._workload.instruct(request)
                return
            case _:
                accepted = False
        self._out.do(Respond(request.answer, accepted))

    def admit_requests(self) -> None:
        """Let the model requests that fit the budget go ahead, and pause if the next one never will."""
        if not (self.draining or self.interrupted) and (exhausted := self._ledger.advance()):
            limit, reason = exhausted
            if self._state.start.owner and not self.closed:
                # The limit is its manifest's, which no resume of its team could raise.
                self.fail(reason)
            else:
                self.pause_itself("budget", reason, limit)

    def pause_itself(self, cause: PauseCause, reason: str, limit: RunLimit | None = None) -> None:
        """The wait may be days, so the run also drains, and so lets go of its slots and processes."""
        if not (self.closed or (self._state.pause and self._state.pause.cause)):
            reason = clip(reason, _MOST_REASON_CHARS)
            self._out.record(events.RunPaused(self._state.run_id, cause, reason, limit))
        self.drain(f"It waits for its {cause}." if cause in ("budget", "quota") else "It is paused.")

    def drain(self, reason: str) -> None:
        """The workload calls `interrupt` once it is at rest."""
        if not self.draining:
            self.draining = reason
            self._workload.withdraw_requests()

    def interrupt(self, reason: str) -> None:
        """A run that is already ending keeps its outcome, and only stops waiting for its children."""
        if self.cut_short is None:
            self.cut_short = reason
            if not self.closed:
                self.interrupted = reason
                self.settle()
            self._workload.wind_down("interrupt")

    def stop(self, reason: str) -> None:
        self._end(RunEnding("stopped", reason), "stop")
        self.settle()

    def fail(self, error: str, origin: ErrorOrigin | None = None, gently: bool = False) -> None:
        self._end(RunEnding("failed", error, origin), "fail gently" if gently else "fail")

    def deny(self, reason: str) -> None:
        self._end(RunEnding("denied", reason), "fail")

    def _end(self, ending: RunEnding, why: WindDown) -> None:
        if not self._settled:
            if self._state.ending is None:
                self._out.record(ending)
            self.closed = True
            self._workload.wind_down(why)

    def close(self) -> None:
        """The work is done, so take on no more. A stop or a failure can still change the outcome."""
        self.closed = True

    def settle(self) -> None:
        """Make the outcome final."""
        self.closed = self._settled = True

    def overturn(self, error: str) -> None:
        """A settled result has proved wrong, so the run fails."""
        self._out.record(RunEnding("failed", error))

    @property
    def completing(self) -> bool:
        """Whether the run, as things stand, ends with its result."""
        return not (self._state.ending or self.interrupted)

    def finish(self, result: Json) -> None:
        """Record the last events, once no child or script is left. `result` counts only if `completing`."""
        if self._state.ending:
            record_ending(self._out, self._state.ending)
        elif self.interrupted:
            self._out.record(events.RunInterrupted(self.interrupted))
        else:
            for id in list(self._state.questions):
                self._out.record(events.QuestionWithdrawn(id))
            self._out.record(events.RunCompleted(clip(as_text(result), MAX_SUMMARY_CHARS), result))
        self.settle()
        self.finished = True
        self._out.do(Finish(self._workload.full()))
