"""Runs the team's tool calls that wait for I/O. Each is a generator that yields its requests."""

from collections.abc import Callable
from dataclasses import dataclass

from ....protocol.messages import Explain, IoDone
from ....protocol.scripts import Fault
from ....protocol.teams.plans import RUNTIME
from ...core.io_waits import IoWaits
from .context import Refused, Result, TeamContext
from .effects import AskWhy, PendingCall, Until

_HINTS = {
    "NO_SUCH_SCRIPT": "team_workflows lists the names.",
    "BAD_ARGS": "team_workflows, with the workflow's name, shows its args.",
    "WORKFLOW_NOT_GRANTED": "Use another workflow, or delegate the work.",
    "RUN_CWD_OUTSIDE_ROOTS": "Give a folder inside the workspace, or leave cwd out.",
    "RUN_ARTIFACT_OUTSIDE_ROOTS": "Name only files inside the workspace; a link counts as its target.",
}


@dataclass(frozen=True, slots=True)
class _Waiting:
    steps: PendingCall
    signature: tuple[str, str | None]
    task_id: str | None
    done: Callable[[Result], None]


class PendingCalls:
    def __init__(self, ctx: TeamContext, io: IoWaits) -> None:
        self._ctx = ctx
        self._io = io
        self.waiting: dict[int, _Waiting] = {}
        self._conditions: dict[int, Until] = {}

    def start(self, steps: PendingCall, done: Callable[[Result], None], task_id: str | None = None) -> None:
        self._step(_Waiting(steps, self._ctx.signature, task_id, done), None, None)

    def _answered(self, answer: IoDone) -> None:
        self._step(self.waiting.pop(answer.call), answer.value, answer.fault)

    def advance(self) -> None:
        """Go on with the calls whose `Until` has come true."""
        for call, until in list(self._conditions.items()):
            if call not in self.waiting or until.holds():
                del self._conditions[call]
                self._io.done(IoDone(call))

    def drop(self, task_id: str | None = None) -> None:
        """Cancel the pending calls of one child, or all."""
        for call, waiting in list(self.waiting.items()):
            if task_id in (None, waiting.task_id):
                del self.waiting[call]
                self._io.cancel(call)
                waiting.done(turn_over().result)

    def _step(self, waiting: _Waiting, value: object, fault: Fault | None) -> None:
        ctx = self._ctx
        before, ctx.signature = ctx.signature, waiting.signature
        try:
            if fault:
                hint = _HINTS.get(fault.code, "Change what the message names, then try again.")
                request = waiting.steps.throw(Refused(fault.code, fault.message, hint))
            else:
                request = waiting.steps.send(value)
        except StopIteration as end:
            result: Result = end.value
        except Refused as refused:
            result = refused.result
        else:
            if isinstance(request, AskWhy):
                call = self._io.expect(self._answered)
                ctx.out.do(Explain(ctx.out.state.run_id, request.ticket, call))
            elif isinstance(request, Until):
                self._conditions[call := self._io.expect(self._answered)] = request
            else:
                call = self._io.start(request, self._answered)
            self.waiting[call] = waiting
            ctx.signature = before
            return
        ctx.signature = RUNTIME, None
        waiting.done(result)
        ctx.signature = before


def turn_over() -> Refused:
    return Refused("TURN_OVER", "Your turn has been stopped.", "End your turn now.")
