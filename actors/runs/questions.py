"""A run's questions to people: a script's `ask`, and approvals of tool calls and of the run itself."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from ...protocol.base import Json
from ...protocol.events import (
    AgentContinued,
    AgentWaiting,
    CallMark,
    QuestionAnswered,
    QuestionAsked,
    QuestionWithdrawn,
)
from ...protocol.evidence import Check
from ...protocol.fold import RunState
from ...protocol.launch import Launch, Options
from ...protocol.messages import IoDone, PatienceOver
from ...protocol.scripts import Fault
from ...protocol.turns import ToolApproval, ToolWanted
from ...protocol.values import clip
from ..core.call_keys import Keys, fingerprint
from ..core.effects import Announce, PrepareQuestion, StartTimer, TellChild
from ..core.memo import Memo
from ..core.outbox import Outbox
from ..core.replay import Replay
from ..routing.call_payloads import AskCall
from .admission import Admission, OpenTask
from .replies import Replies

# An approver that answers sooner than this does not cost its child the slot.
PATIENCE_SECONDS = 1.0
_PYTHON = " It is Python: it runs with the host's full authority, which no permission limits."
_GRANT = " Approving lets this exact text run again without asking."


def question_id(state: RunState) -> str:
    """For the run's next question."""
    return f"q-{state.run_id.removeprefix('run-')[:8]}-{state.questions_asked + 1}"


def particulars(launch: Launch) -> dict[str, Json]:
    """What its approver sees of a run, besides its source and permissions."""
    options = launch.options
    limits = {"maxAgents": options.max_agents, "maxTokens": options.max_tokens, "maxCost": options.max_cost}
    shown = {
        "workspace": launch.workspace,
        "model": options.default_agent or options.model,
        "limits": {name: value for name, value in limits.items() if value is not None},
        "roles": msgspec.to_builtins(launch.cast) or None,
        "args": None if launch.args is msgspec.UNSET else launch.args,
    }
    return {name: value for name, value in shown.items() if value is not None}


def terms_of(options: Options) -> tuple[str, str]:
    """What an approval of a run is for, and for nothing else: as a key, and in words."""
    commands = f", and the commands {', '.join(map(repr, options.allow))}" if options.allow else ""
    return fingerprint(
        (options.permissions, options.allow)
    ), f"the permission '{options.permissions}'{commands}"


@dataclass(frozen=True)
class _ToolCall:
    task: OpenTask
    request: int


@dataclass(frozen=True)
class _CheckCall:
    call: int
    start: Callable[[], None]


class Questions:
    def __init__(
        self,
        out: Outbox,
        replies: Replies,
        admission: Admission,
        launch: Launch,
        memo: Memo,
        past: Replay | None,
    ) -> None:
        self._out = out
        self._state = state = out.state
        self._replies = replies
        self._admission = admission
        self._launch = launch
        self._memo = memo
        self._keys = Keys()
        self.preparing: dict[int, QuestionAsked] = {}
        self._askers: dict[str, int | _ToolCall | _CheckCall] = {}
        """By question, the script's call or the child's that waits for the answer."""
        self._verdicts: defaultdict[str, list[ToolApproval]] = defaultdict(list)
        """By task, those that wait for the child to get a slot again."""
        earlier = past.questions if past else []
        standing = [
            each
            for each in earlier
            if each.question_id in state.questions or each.question_id in state.answers
        ]
        self._by_call = {each.call.id: each.question_id for each in standing if each.call}
        self._terms, self._terms_text = terms_of(launch.options)
        self._approval = next((each.question_id for each in standing if each.cache_key == self._terms), None)
        unused: set[str] = past.unused_answers if past else set()
        self._left_over = {
            each.cache_key: each.question_id
            for each in standing
            if each.kind == "tool" and (each.question_id in state.questions or each.question_id in unused)
        }
        """Approvals whose children were interrupted. A child that makes the same call takes one over."""

    def _open(self, fact: QuestionAsked) -> str:
        id = question_id(self._state)
        self._out.record(replace(fact, question_id=id))
        self._announce(id)
        return id

    def _announce(self, id: str) -> None:
        question = self._state.questions[id]
        if question.kind != "ask" and self._launch.approvals_by == "approver":
            self._out.do(Announce(question))

    def answer(self, id: str, value: Json) -> bool:
        if id not in self._state.questions:
            return False
        self._out.record(QuestionAnswered(id, value))
        match self._askers.pop(id, None):
            case int(call):
                self._replies.news(call, value)
            case _ToolCall(task, request):
                self._decide(task, ToolApproval(request, value is True))
            case _CheckCall() as check:
                self._decide_check(check, value)
            case None:
                pass
        return True

    # The run itself.

    def seek_approval(self, approved: bool) -> bool:
        """Ask for the run's approval, unless that has been done. Gives False if nobody could answer."""
        if self._approval is None:
            for id in [id for id, question in self._state.questions.items() if question.kind == "run"]:
                self._out.record(QuestionWithdrawn(id))
            if not (approved or self._launch.approvals_by):
                return False
            source = self._launch.source
            text = f"Run {source.name} ({source.file}) with {self._terms_text}?"
            if source.form == "python":
                text += _PYTHON + (_GRANT if source.path else "")
            shown = particulars(self._launch)
            self._approval = self._open(
                QuestionAsked("", "run", text, self._terms, arguments=shown, source=source.text)
            )
        elif self._approval in self._state.questions:
            self._announce(self._approval)
        if approved:
            self.answer(self._approval, True)
        return True

    @property
    def approved(self) -> bool | None:
        return self._state.answers.get(self._approval or "")

    # A script's `ask`.

    def ask(self, request: AskCall, mark: CallMark, answered: bool = False) -> None:
        rehearsal = self._launch.options.rehearsal
        key = self._keys.take(self._keys.peek_question(self._memo, request, rehearsal))
        hit = self._memo.find(key)
        if answered:
            if hit:
                self._memo.mark_asked(hit.rank)
        elif (id := self._by_call.get(mark.id)) is not None:
            if id in self._state.answers:
                self._replies.news(mark.id, self._state.answers[id])
            else:
                self._askers[id] = mark.id
        elif hit:
            self._replies.hit(mark.id, hit.rank, hit.answer)
        else:
            self.preparing[mark.id] = QuestionAsked(
                "", "ask", request.question, key, request.schema, call=mark
            )
            self._out.do(PrepareQuestion(mark.id, request.schema))

    def prepared(self, done: IoDone) -> None:
        fact = self.preparing.pop(done.call)
        if done.fault:
            self._replies.fault(done.call, replace(done.fault, fatal=True))
        elif self._launch.options.rehearsal or self._replies.closed:
            self._replies.value(done.call, done.value)
        else:
            self._askers[self._open(fact)] = done.call

    # A script's `check` beyond the run's permissions.

    def approve_check(self, check: Check, mark: CallMark, start: Callable[[], None]) -> None:
        asker = _CheckCall(mark.id, start)
        if (id := self._by_call.get(mark.id)) is None:
            text = f"Let the script run a check: {clip(check.command_line, 500)}"
            fact = QuestionAsked(
                "",
                "tool",
                text,
                tool="check",
                arguments={"argv": list(check.argv), "cwd": check.cwd or "."}
                | ({"env": check.env} if check.env else {}),
                call=mark,
            )
            self._askers[self._open(fact)] = asker
        elif id in self._state.answers:
            self._decide_check(asker, self._state.answers[id])
        else:
            self._announce(id)
            self._askers[id] = asker

    def _decide_check(self, check: _CheckCall, approved: Json) -> None:
        if approved is True:
            check.start()
        else:
            self._replies.fault(
                check.call, Fault("PERMISSION_DENIED", "The check was not approved.", fatal=True)
            )

    # A tool call beyond the run's permissions.

    def tool_wanted(self, task: OpenTask, wanted: ToolWanted) -> None:
        if self._state.ending:
            self._out.do(TellChild(task.id, ToolApproval(wanted.request, False)))
            return
        key = fingerprint((task.id, wanted.tool, wanted.arguments))
        if (id := self._left_over.pop(key, None)) is None:
            text = f"Let {task.name} ({task.id}) use {wanted.tool}: {wanted.detail}"
            id = self._open(
                QuestionAsked("", "tool", text, key, None, task.id, wanted.tool, wanted.arguments)
            )
        elif id in self._state.answers:
            self._decide(task, ToolApproval(wanted.request, self._state.answers[id] is True))
            return
        else:
            self._announce(id)
        self._askers[id] = _ToolCall(task, wanted.request)
        self._out.do(StartTimer(PATIENCE_SECONDS, PatienceOver(task.id)))

    def _decide(self, task: OpenTask, verdict: ToolApproval) -> None:
        if task.id in self._state.active:
            self._out.do(TellChild(task.id, verdict))
        else:
            self._verdicts[task.id].append(verdict)
            self._admission.readmit(task)

    def _asked_by(self, task_id: str) -> list[str]:
        return [id for id, question in self._state.questions.items() if question.task_id == task_id]

    def patience_over(self, task_id: str) -> None:
        waiting = [id for id in self._asked_by(task_id) if id in self._askers]
        if waiting and task_id in self._state.active:
            self._out.record(AgentWaiting(task_id, waiting[0]))
            self._admission.release(task_id, keep_scopes=True)

    def seated_again(self, task: OpenTask) -> None:
        self._out.record(AgentContinued(task.id, self._state.tasks[task.id].child_id or ""))
        for verdict in self._verdicts.pop(task.id, ()):
            self._out.do(TellChild(task.id, verdict))
        if self._asked_by(task.id):
            self._out.do(StartTimer(PATIENCE_SECONDS, PatienceOver(task.id)))

    def withdraw_those_of(self, task_id: str) -> None:
        self._verdicts.pop(task_id, None)
        for id in self._asked_by(task_id):
            self._askers.pop(id, None)
            self._out.record(QuestionWithdrawn(id))
            # A retry's child that makes the same call must ask anew.
            self._left_over = {key: left for key, left in self._left_over.items() if left != id}

    def children_that_wait(self) -> list[OpenTask]:
        return [asker.task for asker in self._askers.values() if isinstance(asker, _ToolCall)]
