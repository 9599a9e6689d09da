"""Drives the commands that wait for errands."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from ....protocol.messages import Explain
from ....protocol.scripts import Fault
from ....protocol.teams.plans import RUNTIME
from .context import Refused, Result, TeamContext
from .effects import AskWhy, DropErrand, PendingCall, StartIo

_HINTS = {
    "RUN_CWD_OUTSIDE_ROOTS": "Give a folder inside the workspace, or leave cwd out.",
    "RUN_ARTIFACT_OUTSIDE_ROOTS": "Name only files inside the workspace; a link counts as its target.",
}


@dataclass(frozen=True, slots=True)
class _Waiting:
    job: PendingCall
    signature: tuple[str, str | None]
    task_id: str | None
    done: Callable[[Result], None]


class PendingCalls:
    def __init__(self, ctx: TeamContext) -> None:
        self._ctx = ctx
        self._calls = itertools.count(1)
        self.waiting: dict[int, _Waiting] = {}

    def start(self, job: PendingCall, done: Callable[[Result], None], task_id: str | None = None) -> None:
        self._step(_Waiting(job, self._ctx.signature, task_id, done), None, None)

    def answered(self, call: int, value: object, fault: Fault | None = None) -> None:
        if waiting := self.waiting.pop(call, None):
            self._step(waiting, value, fault)

    def drop(self, task_id: str | None = None) -> None:
        """Give up the jobs of one child, or all."""
        for call, waiting in list(self.waiting.items()):
            if task_id in (None, waiting.task_id):
                del self.waiting[call]
                self._ctx.out.do(DropErrand(call))
                waiting.done(turn_over().result)

    def _step(self, waiting: _Waiting, value: object, fault: Fault | None) -> None:
        ctx = self._ctx
        before, ctx.signature = ctx.signature, waiting.signature
        try:
            if fault:
                hint = _HINTS.get(fault.code, "Change what the message names, then try again.")
                errand = waiting.job.throw(Refused(fault.code, fault.message, hint))
            else:
                errand = waiting.job.send(value)
        except StopIteration as end:
            result: Result = end.value
        except Refused as refused:
            result = refused.result
        else:
            self.waiting[call := next(self._calls)] = waiting
            asked = isinstance(errand, AskWhy)
            ctx.out.do(Explain(ctx.out.state.run_id, errand.ticket, call) if asked else StartIo(call, errand))
            ctx.signature = before
            return
        ctx.signature = RUNTIME, None
        waiting.done(result)
        ctx.signature = before


def turn_over() -> Refused:
    return Refused("TURN_OVER", "Your turn has been stopped.", "End your turn now.")
