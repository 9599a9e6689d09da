"""Questions to people, and above all approvals: of a run or a team itself, and of its children's tool calls.

A question is stored before anyone sees it, and outlives its host. After a restart, a model's child asks again
for the call that waited, and other agents may repeat it. Either takes over the open question,
or an unused answer. A linked run inherits only the answer, and asks again if there is none.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Protocol

import msgspec
from msgspec.structs import replace

from ...protocol.base import Json
from ...protocol.events import (
    AgentContinued,
    AgentWaiting,
    QuestionAnswered,
    QuestionAsked,
    QuestionWithdrawn,
)
from ...protocol.launch import Launch
from ...protocol.messages import PatienceOver
from ...protocol.teams.plans import CHECK_TOOL
from ...protocol.turns import ToolApproval, ToolWanted
from .call_keys import fingerprint
from .effects import Announce, StartTimer, TellChild
from .opening import Opening
from .outbox import Outbox

# A child keeps its slot if its approval comes within this time.
PATIENCE_SECONDS = 1.0
_PYTHON = " It is Python: it runs with the host's full authority, which no permission limits."
_GRANT = " Approving lets this exact text run again without asking."


class SlotKeeper(Protocol):
    """Looks after the slot of a child that waits for a person."""

    def set_aside(self, task_id: str) -> None:
        """The child has waited too long to keep its slot. It keeps its write scopes."""
        ...

    def answered(self, task_id: str) -> None:
        """The child has an answer. If it was set aside, get it a slot and then call `Approvals.continued`."""
        ...


class Approvals:
    def __init__(self, out: Outbox, opening: Opening, slots: SlotKeeper) -> None:
        self._out = out
        self._state = state = out.state
        self._opening = opening
        self._launch = opening.launch
        self._slots = slots
        self._own: str | None = None
        """The question that asks to approve the run itself."""
        self._listeners: dict[str, Callable[[Json], None]] = {}
        """By question, who waits for the answer."""
        self._announced: set[str] = set()
        self._tool_questions: defaultdict[str, list[str]] = defaultdict(list)
        """By task, those that its child has asked. The state drops them as soon as the run is ending."""
        self._unused: dict[str, dict[str, str]] = {}
        """By task and tool call, the questions that its child has asked since its conversation last grew."""
        self.undelivered: defaultdict[str, list[ToolApproval]] = defaultdict(list)
        """By task, the answers that wait for its child to have a slot again."""
        replay = opening.replay
        self.earlier = [
            each
            for each in (replay.questions if replay else ())
            if each.question_id in state.questions or each.question_id in state.answers
        ]
        """The questions from before an interruption that are open or answered."""
        self._left_over: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """By task and tool call, the approvals that an interrupted child was waiting for."""
        for each in self.earlier:
            id = each.question_id
            if each.task_id and replay and replay.is_left_over(id):
                key = each.cache_key or fingerprint((each.task_id, each.tool, each.arguments))
                self._left_over[each.task_id][key] = id
        self._inherited = opening.memo.unused_answers()
        """By tool call, the answers from an earlier run that this one has not taken yet."""
        for each in replay.questions if replay else ():
            self._inherited.pop(each.cache_key or "", None)

    # Any question.

    def ask(self, question: QuestionAsked) -> str:
        """Record a question, and return the id that it was given."""
        id = f"q-{self._state.run_id.removeprefix('run-')[:8]}-{self._state.questions_asked + 1}"
        self._out.record(replace(question, question_id=id))
        return id

    def await_answer(self, id: str, listener: Callable[[Json], None]) -> None:
        """Call `listener` with the answer: at once if there is one, and else when it comes."""
        if id in self._state.answers:
            listener(self._state.answers[id])
            return
        self._listeners[id] = listener
        self._announce(id)

    def _announce(self, id: str) -> None:
        question = self._state.questions[id]
        if question.kind != "ask" and self._launch.approvals_by == "approver" and id not in self._announced:
            self._announced.add(id)
            self._out.do(Announce(question))

    def answer(self, id: str, value: Json, timed_out: bool = False) -> bool:
        """Return False if no such question is open."""
        if id not in self._state.questions:
            return False
        self._out.record(QuestionAnswered(id, value, timed_out))
        if listener := self._listeners.pop(id, None):
            listener(value)
        return True

    def time_out(self, id: str) -> None:
        """Close a question with no answer. Its listener is not called."""
        self._listeners.pop(id, None)
        self._out.record(QuestionWithdrawn(id, timed_out=True))

    # The run itself.

    def approve_run(self, subject: str) -> bool:
        """Ask whether to start, unless that was asked on the same terms. Return False if nobody could answer.

        `subject` opens the question: "Start a team".
        """
        launch, options, source = self._launch, self._launch.options, self._launch.source
        terms = fingerprint(
            (options.permissions, options.allow, *(["web"] if options.web else []), *options.checks)
        )
        id = next((each.question_id for each in self.earlier if each.cache_key == terms), None)
        if id is None:
            for stale in [id for id, question in self._state.questions.items() if question.kind == "run"]:
                self._out.record(QuestionWithdrawn(stale))
            if not (self._opening.approved or launch.approvals_by):
                return False
            commands = f", and the commands {', '.join(map(repr, options.allow))}" if options.allow else ""
            web = ", and the web" if options.web else ""
            text = f"{subject} with the permission '{options.permissions}'{commands}{web}?"
            if source.form == "python":
                text += _PYTHON + (_GRANT if source.path else "")
            id = self.ask(
                QuestionAsked("", "run", text, terms, arguments=_details(launch), source=source.text)
            )
        self._own = id
        if id in self._state.questions:
            self._announce(id)
        if self._opening.approved:
            self.answer(id, True)
        return True

    @property
    def approved(self) -> bool | None:
        """Whether the run may start, or None until a person has said."""
        return self._state.answers.get(self._own or "") if self._launch.needs_approval else True

    # A tool call beyond the run's permissions.

    def approve_tool(self, task_id: str, name: str, wanted: ToolWanted, stopping: bool = False) -> None:
        """Ask for a child's tool call. It is refused if the child is `stopping`, or the run is ending."""
        if stopping or self._state.ending:
            self._out.do(TellChild(task_id, ToolApproval(wanted.request, False)))
            return
        key = fingerprint((task_id, wanted.tool, wanted.arguments))
        if (id := self._left_over.get(task_id, {}).pop(key, None)) is None:
            act = "run a check" if wanted.tool == CHECK_TOOL else f"use {wanted.tool}"
            text = f"Let {name} ({task_id}) {act}: {wanted.detail}"
            id = self.ask(QuestionAsked("", "tool", text, key, None, task_id, wanted.tool, wanted.arguments))
            if key in self._inherited:
                self.answer(id, self._inherited.pop(key))
        self._tool_questions[task_id].append(id)
        self._unused.setdefault(task_id, {})[key] = id
        self.await_answer(id, partial(self._deliver, task_id, wanted.request))
        if id in self._listeners:
            self._out.do(StartTimer(PATIENCE_SECONDS, PatienceOver(task_id)))

    def _deliver(self, task_id: str, request: int, answer: Json) -> None:
        approval = ToolApproval(request, answer is True)
        if task_id in self._state.active:
            self._out.do(TellChild(task_id, approval))
        else:
            self.undelivered[task_id].append(approval)
        self._slots.answered(task_id)

    def awaited_by(self, task_id: str) -> list[str]:
        """The open questions that the task's child waits on."""
        return [id for id in self._asked_for(task_id) if id in self._listeners]

    def blocks(self, task_id: str) -> bool:
        """Whether the task's child waits for an answer, even one that can no longer come."""
        return any(id in self._listeners for id in self._tool_questions.get(task_id, ()))

    def _asked_for(self, task_id: str) -> list[str]:
        return [id for id, question in self._state.questions.items() if question.task_id == task_id]

    def patience_over(self, task_id: str) -> None:
        if (waiting := self.awaited_by(task_id)) and task_id in self._state.active:
            self._out.record(AgentWaiting(task_id, waiting[0]))
            self._slots.set_aside(task_id)

    def continued(self, task_id: str) -> None:
        """A child that was set aside has a slot again, so it may hear its answers."""
        task = self._state.tasks[task_id]
        self._out.record(
            AgentContinued(task_id, task.last_child_id, task.node, task.worker, task.stays, task.node_address)
        )
        for approval in self.undelivered.pop(task_id, ()):
            self._out.do(TellChild(task_id, approval))
        if self.awaited_by(task_id):
            self._out.do(StartTimer(PATIENCE_SECONDS, PatienceOver(task_id)))

    def said(self, task_id: str) -> None:
        """An approved call begins only once an entry is stored, so from here on its answer is used up."""
        self._unused.pop(task_id, None)

    def child_lost(self, task_id: str) -> None:
        """Keep the task's open questions and unused answers for its next Child, which asks for them again."""
        self.undelivered.pop(task_id, None)
        for id in self._tool_questions.pop(task_id, ()):
            self._listeners.pop(id, None)
        if unused := self._unused.pop(task_id, None):
            self._left_over[task_id] |= unused

    def withdraw(self, task_id: str) -> None:
        """Drop a task's questions and unused answers, as its child has ended. Its next one asks anew."""
        self.undelivered.pop(task_id, None)
        self._left_over.pop(task_id, None)
        self._unused.pop(task_id, None)
        self._tool_questions.pop(task_id, None)
        for id in self._asked_for(task_id):
            self._listeners.pop(id, None)
            self._out.record(QuestionWithdrawn(id))


def _details(launch: Launch) -> dict[str, Json]:
    """What its approver sees of a run, besides its source and permissions."""
    options = launch.options
    limits = {"maxAgents": options.max_agents, "maxTokens": options.max_tokens, "maxCost": options.max_cost}
    shown = {
        "workspace": launch.workspace,
        "model": options.default_agent or options.model,
        "limits": {name: value for name, value in limits.items() if value is not None},
        "checks": [*map(shlex.join, options.checks)] or None,
        "isolated": options.isolated or None,
        "roles": msgspec.to_builtins(launch.cast) or None,
        "args": None if launch.args is msgspec.UNSET else launch.args,
    }
    return {name: value for name, value in shown.items() if value is not None}
