"""A run's tasks, from the call that makes one to the result that ends it."""

from collections import Counter, deque

from ...protocol.errors import Refusal
from ...protocol.events import AgentMessaged, AgentStarted, CallMark, ModelResponded, ToolRefused
from ...protocol.launch import Launch
from ...protocol.messages import Assignment, ChildEnded, Line, StopChild
from ...protocol.scripts import Fault
from ...protocol.turns import Access, Recorded, Said, Steer, ToolDenied, Turn
from .admission import Admission, OpenTask, fingerprint
from .edges import end_edge
from .effects import StartChild, TellChild
from .outbox import Outbox
from .replies import Replies
from .requests import TaskRequest, compose_prompt
from .routing import Roster, provider_of, route


class Tasks:
    def __init__(self, out: Outbox, replies: Replies, launch: Launch, roster: Roster, root: str) -> None:
        self._out = out
        self._state = out.state
        self._replies = replies
        self._options = options = launch.options
        self._roster = roster
        self.access = Access(launch.workspace, options.permissions, options.allow, (root,))
        self.admission = Admission(out)
        self.running: dict[str, OpenTask] = {}
        self.accepted = 0
        self._occurrences: Counter[str] = Counter()
        self._sends: dict[str, deque[tuple[int, str]]] = {}
        """By task, the calls and texts of `send`s that its child has not confirmed."""

    def open(self, task_id: str) -> OpenTask | None:
        return self.running.get(task_id) or self.admission.queued.get(task_id)

    def request(self, request: TaskRequest, call: CallMark, phase: str | None, op: str) -> None:
        prompt, note_at = compose_prompt(request, lambda id: id in self._state.tasks or bool(self.open(id)))
        setup = route(request, self._options, self._roster, self._out.warn)
        if self.accepted >= (most := self._options.max_agents):
            raise Refusal(
                "MAX_AGENTS",
                f"The run has used up its {most} agents. Raise --max-agents (max_agents) for more.",
            )
        setup_key, setup = self.admission.share(setup)
        asks = fingerprint((request.name, prompt, setup_key))
        self._occurrences[asks] += 1
        self.accepted += 1
        task = OpenTask(
            id=f"task-{self.accepted}",
            name=request.name,
            phase=request.phase or phase,
            prompt=prompt,
            worktree_note_at=None if op == "agent" else note_at,
            setup=setup,
            setup_key=setup_key,
            cache_key=f"{asks}-{self._occurrences[asks]}",
            call=call,
            wants_handle=op == "spawnAgent",
        )
        if not task.wants_handle:
            task.waits.append(call.id)
        self.admission.add(task)

    def advance(self) -> None:
        for task, fault in self.admission.advance():
            self._replies.fault(task.call.id, fault)

    def granted(self, ticket: str) -> None:
        if task := self.admission.granted(ticket):
            self._publish(task)

    def _publish(self, task: OpenTask) -> None:
        run_id, setup = self._state.run_id, task.setup
        self.running[task.id] = task
        self._out.record(
            AgentStarted(
                task_id=task.id,
                name=task.name,
                child_id=f"child-{run_id[-12:]}-{self._state.children + 1}",
                provider=provider_of(setup),
                cache_key=task.cache_key,
                call=task.call,
                prompt=task.prompt,
                phase=task.phase,
                model=setup.model,
            )
        )
        turn = Turn(run_id, task.id, task.name, task.prompt, setup, self.access)
        self._out.do(StartChild(Assignment(turn, task.worktree_note_at)))
        if task.wants_handle:
            task.wants_handle = False
            self._replies.value(task.call.id, {"taskId": task.id, "name": task.name})

    def reported(self, task_id: str, report: Said | ToolDenied) -> None:
        task = self.running[task_id]
        if isinstance(report, ToolDenied):
            self._out.record(ToolRefused(task_id, report.tool, report.needs, report.detail))
            return
        self._out.lines.append(Line(task_id, task.lines, report.entry))
        task.lines += 1
        task.last_text = report.text or task.last_text
        if report.model:
            child_id = self._state.tasks[task_id].child_id
            assert child_id
            self._out.record(
                ModelResponded(
                    task_id, child_id, report.model, report.usage, report.tools, report.entry.repair
                )
            )
        self._out.do(TellChild(task_id, Recorded()))

    def send(self, task: OpenTask, content: str, call: int) -> None:
        self._sends.setdefault(task.id, deque()).append((call, content))
        self._out.do(TellChild(task.id, Steer(content)))

    def steered(self, task_id: str) -> None:
        call, content = self._sends[task_id].popleft()
        self._out.record(AgentMessaged(task_id, content))
        self._replies.value(call)

    def stop(self, task: OpenTask, reason: str, interrupt: bool = False) -> None:
        self._out.do(TellChild(task.id, StopChild(reason, interrupt)))

    def ended(self, end: ChildEnded) -> None:
        task = self.running.pop(end.task_id)
        self.admission.release(task.id)
        if end.warning:
            self._out.warn(end.warning)
        if end.status == "interrupted" and task.setup.kind == "model":
            # Its conversation is stored, so the same child can go on.
            return
        edge = end_edge(self._state.tasks[task.id], end, self._out.now, task.setup.effort)
        self._out.record(edge)
        if edge.result is None:
            return
        for call, _ in self._sends.pop(task.id, ()):
            if task.setup.kind == "rehearsal":
                self._replies.value(call)
            else:
                self._replies.fault(call, not_running(task.id))
        for call in task.waits:
            self._replies.result(call, edge.result)
        for call in task.stops:
            self._replies.value(call)


def not_running(task_id: str) -> Fault:
    return Fault("TASK_NOT_RUNNING", f"{task_id} is not running, so it cannot take a message.")
