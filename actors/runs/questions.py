"""The questions that a script causes: its `ask`, and the approval of a `check` beyond its permissions."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from ...protocol.base import Json
from ...protocol.events import CallMark, QuestionAsked
from ...protocol.evidence import Check
from ...protocol.messages import IoDone
from ...protocol.scripts import Fault
from ...protocol.values import clip
from ..core.approvals import Approvals
from ..core.call_keys import Keys
from ..core.io_waits import IoWaits
from ..core.memo import Memo
from ..routing.call_payloads import AskCall
from .effects import PrepareQuestion
from .replies import Replies


class Questions:
    def __init__(
        self, approvals: Approvals, replies: Replies, io: IoWaits, memo: Memo, rehearsal: bool
    ) -> None:
        self._approvals = approvals
        self._replies = replies
        self._io = io
        self._memo = memo
        self._rehearsal = rehearsal
        self._keys = Keys()
        self._by_call = {each.call.id: each.question_id for each in approvals.earlier if each.call}
        """The questions that the script's calls asked before an interruption."""

    def ask(self, request: AskCall, mark: CallMark, answered: bool = False) -> None:
        """`answered` says that a replay has already given the script its reply."""
        key = self._keys.take(self._keys.peek_question(self._memo, request, self._rehearsal))
        hit = self._memo.find(key)
        if answered:
            if hit:
                self._memo.mark_asked(hit.rank)
        elif (id := self._by_call.get(mark.id)) is not None:
            self._approvals.await_answer(id, partial(self._replies.news, mark.id))
        elif hit:
            self._replies.hit(mark.id, hit.rank, hit.answer)
        else:
            question = QuestionAsked("", "ask", request.question, key, request.schema, call=mark)
            self._io.start(PrepareQuestion(request.schema), partial(self._prepared, question, mark.id))

    def _prepared(self, question: QuestionAsked, call: int, done: IoDone) -> None:
        if done.fault:
            self._replies.fault(call, replace(done.fault, fatal=True))
        elif self._rehearsal or self._replies.closed:
            self._replies.value(call, done.value)
        else:
            self._approvals.await_answer(self._approvals.ask(question), partial(self._replies.news, call))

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
