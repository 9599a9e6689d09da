"""The questions that a script causes: its `ask`, and the approval of a `check` beyond its permissions."""

import math
from collections.abc import Callable
from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from ...protocol.base import Json
from ...protocol.events import CallMark, QuestionAsked
from ...protocol.evidence import Check
from ...protocol.messages import DeadlineTicked, IoDone
from ...protocol.scripts import Fault
from ...protocol.values import clip
from ..core.approvals import Approvals
from ..core.call_keys import Keys
from ..core.effects import StartTimer
from ..core.io_waits import IoWaits
from ..core.latest_tasks import Hit
from ..core.memo import Memo
from ..core.outbox import Outbox
from ..routing.call_payloads import AskCall
from .effects import PrepareQuestion
from .replies import Replies

# A deadline goes by the wall clock, but timers stand still while the machine sleeps.
_LONGEST_TIMER_MS = 60_000


class Questions:
    def __init__(
        self, out: Outbox, approvals: Approvals, replies: Replies, io: IoWaits, memo: Memo, rehearsal: bool
    ) -> None:
        self._out = out
        self._approvals = approvals
        self._replies = replies
        self._io = io
        self._memo = memo
        self._rehearsal = rehearsal
        self._keys = Keys()
        self._by_call = {each.call.id: each.question_id for each in approvals.earlier if each.call}
        """The questions that the script's calls asked before an interruption."""
        self._calls: dict[str, int] = {}
        """By question, the `ask` that waits for it."""

    def ask(self, request: AskCall, mark: CallMark, answered: bool = False) -> None:
        """`answered` says that a replay has already given the script its reply."""
        key = self._keys.take(self._keys.peek_question(self._memo, request, self._rehearsal))
        hit = self._memo.find(key)
        if answered:
            if hit:
                self._memo.mark_asked(hit.rank)
        elif (id := self._by_call.get(mark.id)) is not None:
            self._await(id, mark.id)
        elif hit and _still_holds(hit, request):
            self._replies.hit(mark.id, hit.rank, hit.answer)
        else:
            if request.timeout_ms is None and request.default is not UNSET:
                self._out.warn("ask() has a `default` but no `timeoutMs`, so the default has no effect.")
                request = replace(request, default=UNSET)
            prepare = PrepareQuestion(request.schema, None if request.default is UNSET else request.default)
            self._io.start(prepare, partial(self._prepared, request, key, mark))

    def _prepared(self, request: AskCall, key: str, mark: CallMark, done: IoDone) -> None:
        if done.fault:
            self._replies.fault(mark.id, replace(done.fault, fatal=True))
        elif self._rehearsal or self._replies.closed:
            self._replies.value(mark.id, done.value)
        else:
            question = QuestionAsked("", "ask", request.question, key, request.schema, call=mark)
            if request.timeout_ms:
                deadline = self._out.now + math.ceil(request.timeout_ms)
                question = replace(question, deadline=deadline, default=request.default)
            self._await(self._approvals.ask(question), mark.id)

    def _await(self, id: str, call: int) -> None:
        self._calls[id] = call
        self._approvals.await_answer(id, partial(self._replies.news, call))
        self.mind_deadline(id)

    def mind_deadline(self, id: str) -> None:
        """Close the question if its deadline has passed, and else look again later."""
        question = self._out.state.questions.get(id)
        if question is None or question.deadline is None or self._replies.closed:
            return
        if (left := question.deadline - self._out.now) > 0:
            self._out.do(StartTimer(min(left, _LONGEST_TIMER_MS) / 1000, DeadlineTicked(id)))
        elif question.default is UNSET:
            self._approvals.time_out(id)
            message = f"Nobody answered in time, and ask() has no `default`: {clip(question.text, 200)}"
            self._replies.fault(self._calls[id], Fault("ASK_TIMEOUT", message))
        else:
            self._approvals.answer(id, question.default, timed_out=True)

    def approve_check(self, check: Check, mark: CallMark, start: Callable[[], None]) -> None:
        def answered(approved: Json) -> None:
            if approved is True:
                start()
            else:
                self._replies.fault(
                    mark.id, Fault("PERMISSION_DENIED", "The check was not approved.", fatal=True)
                )

        if (id := self._by_call.get(mark.id)) is None:
            text = f"Let the script run a check: {clip(check.command_line, 500)}"
            arguments = {"argv": list(check.argv), "cwd": check.cwd or "."}
            shown = arguments | ({"env": check.env} if check.env else {})
            id = self._approvals.ask(
                QuestionAsked("", "tool", text, tool="check", arguments=shown, call=mark)
            )
        self._approvals.await_answer(id, answered)


def _still_holds(hit: Hit, request: AskCall) -> bool:
    """A person's answer always does. A default that was taken does while the call has the same one."""
    return not hit.timed_out or (request.timeout_ms is not None and request.default == hit.answer)
