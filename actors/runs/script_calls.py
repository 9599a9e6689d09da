"""What each call of a script does."""

import zlib
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from ...protocol.base import Json
from ...protocol.errors import Refusal
from ...protocol.events import ArtifactWritten, CallMark, Replied
from ...protocol.messages import IoDone, WaitExpired
from ...protocol.run_state import TaskState
from ...protocol.scripts import Call, Fault, RowsRequest
from ...protocol.tasks import TaskImage
from ...protocol.values import clip
from ..core.effects import StartTimer
from ..core.io_waits import IoWaits
from ..core.outbox import Outbox
from ..core.replay import Replay
from ..routing import call_payloads
from ..routing.call_payloads import read
from .checks import Checks
from .children import Children
from .effects import (
    CheckArgs,
    LoadWorkflow,
    ReadFile,
    ReadImages,
    ScriptIoRequest,
    ValidateReused,
    WriteArtifact,
)
from .questions import Questions
from .replies import Replies
from .tasks import Tasks

# `parallel` and `pipeline` turn these into null. Any other refusal is fatal.
_ORDINARY = frozenset({"UNKNOWN_TASK", "TASK_NOT_RUNNING", "WAIT_TIMEOUT", "ARTIFACT_EXISTS"})
_SEE_FILES = frozenset({"check", "readFile", "readRows"})
# Scripts have no timers, so one that polls a task would spin, and journal a reply each time round.
_PROMPT_POLLS = 20
_POLL_SECONDS = 0.25


def mark_of(call: Call) -> CallMark:
    payload = call.payload
    if call.op == "ask":
        # Released versions dropped the other options from the payload, and their runs must still replay.
        fields = msgspec.json.decode(payload, type=dict[str, msgspec.Raw])
        payload = msgspec.json.encode(
            {name: fields[name] for name in fields if name in ("question", "schema")}
        )
    return CallMark(call.id, zlib.crc32(payload, zlib.crc32(call.op.encode())), call.after)


def cannot_go_on(task_id: str, cause: str) -> str:
    return f"{task_id} cannot go on as it began: {cause}"


class _TaskAsked(NamedTuple):
    request: call_payloads.TaskRequest
    mark: CallMark
    phase: str | None
    op: str


class ScriptCalls:
    def __init__(
        self,
        out: Outbox,
        replies: Replies,
        tasks: Tasks,
        children: Children,
        questions: Questions,
        checks: Checks,
        io: IoWaits,
        inherited: Mapping[int, Sequence[Replied]],
    ) -> None:
        self._inherited, self._taken = inherited, Counter[int]()
        self._out = out
        self._state = out.state
        self._replies = replies
        self._tasks = tasks
        self._children = children
        self._questions = questions
        self._checks = checks
        self._io = io
        self.in_io: set[int] = set()
        """The calls that wait for a file to be read or written."""
        self._writing: dict[int, str] = {}
        """By call, the names of artifacts on their way to the disk."""
        self._polls: set[int] = set()
        self._task_calls = deque[_TaskAsked]()
        """The first waits for its images or its validators. The others wait behind it, to keep the order."""
        self._validating = False

    def take(self, call: Call) -> None:
        mark = self._replies.pending[call.id] = mark_of(call)
        for option in call.ignored:
            self._out.warn(f"{call.op}() has no option '{clip(option, 80)}', so it has no effect.")
        if not (earlier := self._take_inherited(call.op, mark)):
            try:
                self._dispatch(call, mark, msgspec.json.decode(call.payload))
            except Refusal as refusal:
                self._refuse(call.id, refusal)
        elif earlier.fault:
            self._replies.fault(call.id, earlier.fault)
        else:
            self._replies.value(call.id, earlier.value)

    def _take_inherited(self, op: str, mark: CallMark) -> Replied | None:
        """A rewound fork's files are ahead of its script, which sees the old ones until a new task ends."""
        earlier = self._inherited.get(mark.digest, ()) if op in _SEE_FILES else ()
        if (index := self._taken[mark.digest]) >= len(
            earlier
        ) or self._state.ended.total() > self._state.hits:
            return None
        self._taken[mark.digest] += 1
        return earlier[index]

    def _refuse(self, call: int, refusal: Refusal) -> None:
        self._replies.fault(call, Fault(refusal.code, refusal.message, refusal.code not in _ORDINARY))

    def take_again(self, call: Call, replay: Replay) -> str | None:
        """Reattach a call that was made during replay. Returns the reason if the run cannot continue."""
        answered = call.id in replay.answered
        if bound := replay.tasks.get(call.id):
            mark = replay.marks[call.id]
            if not answered:
                self._replies.pending[call.id] = mark
            try:
                finished = self._state.tasks[bound.task_id].result is not None
                request = None if finished else self._read_task(call.op, msgspec.json.decode(call.payload))
                self._tasks.rebind(bound, mark, call.op, replay, request)
            except Refusal as refusal:
                return cannot_go_on(bound.task_id, refusal.message)
        elif not answered:
            self.take(call)
        elif call.op in _SEE_FILES:
            self._take_inherited(call.op, replay.marks[call.id])
        elif call.op == "ask":
            # It still takes its occurrence number, unless it was refused.
            with suppress(Refusal):
                request = read(call.op, msgspec.json.decode(call.payload), call_payloads.AskCall)
                self._questions.ask(request, replay.marks[call.id], answered=True)
        return None

    def _read_task(self, op: str, payload: Json) -> call_payloads.TaskRequest:
        if op == "agent":
            return call_payloads.read_agent(payload, self._out.warn, self._tasks.takes_controls)
        return call_payloads.read_task(op, payload)

    def _start_io(self, call: int, request: ScriptIoRequest) -> None:
        self.in_io.add(call)
        self._io.start(request, partial(self._io_done, call))

    def _dispatch(self, call: Call, mark: CallMark, payload: Json) -> None:
        match op := call.op:
            case "agent" | "runAgent" | "spawnAgent":
                self._task_calls.append(_TaskAsked(self._read_task(op, payload), mark, call.phase, op))
                if len(self._task_calls) == 1:
                    self._request_tasks()
            case "ask":
                self._questions.ask(read(op, payload, call_payloads.AskCall), mark)
            case "check":
                check = call_payloads.read_check(payload)
                self._checks.request(check, check.worktree, mark)
            case "wait":
                self._wait(call.id, read(op, payload, call_payloads.WaitCall))
            case "snapshot":
                self._poll(call.id, self._task(read(op, payload, call_payloads.TaskCall)))
            case "send":
                send = read(op, payload, call_payloads.SendCall)
                self._tasks.warn_if_unheard(self._task(send), send.content)
                self._children.send(self._task(send).id, send.content, call.id)
            case "stop":
                self._stop(call.id, read(op, payload, call_payloads.StopCall))
            case "load":
                load = read("workflow", payload, call_payloads.LoadCall)
                if not (target := load.script_path or load.name):
                    raise Refusal("BAD_CALL", "workflow() needs a name or {scriptPath}.")
                self._start_io(call.id, LoadWorkflow(target))
            case "checkArgs":
                given = read("workflow", payload, call_payloads.CheckArgsCall)
                self._start_io(call.id, CheckArgs(given.name, given.schema, given.args))
            case "readFile":
                self._start_io(call.id, ReadFile(read(op, payload, call_payloads.ReadFileCall).path))
            case "readRows":
                self._start_io(call.id, read(op, payload, RowsRequest))
            case "artifact":
                self._artifact(call.id, read(op, payload, call_payloads.ArtifactCall))
            case _:
                raise Refusal("NOT_AVAILABLE", f"`{op}` is not available in this version of Callboard.")

    def _request_tasks(self) -> None:
        while self._task_calls and not (self._validating or self._task_calls[0].request.images):
            self._request_task(self._task_calls.popleft(), ())
        if self._task_calls and not self._validating:
            request, mark, *_ = self._task_calls[0]
            self.in_io.add(mark.id)
            keep = not self._tasks.rehearsed
            self._io.start(ReadImages(request.images, request.worktree, keep), self._images_read)

    def _images_read(self, done: IoDone) -> None:
        asked, fault = self._task_calls.popleft(), done.fault
        self.in_io.discard(asked.mark.id)
        if self._replies.closed:
            return
        if fault is None:
            self._request_task(asked, done.value)
        elif self._tasks.rehearsed and fault.code == "FILE_NOT_FOUND":
            self._out.warn(f"In a real run, an earlier step must make this image: {fault.message}")
            self._request_task(asked, ())
        else:
            if not fault.fatal:
                # In `parallel` it only makes an item null.
                self._out.warn(
                    f"A task was not started, since it could not be given an image: {fault.message}"
                )
            self._replies.fault(asked.mark.id, fault)
        self._request_tasks()

    def _request_task(self, asked: _TaskAsked, images: tuple[TaskImage, ...]) -> None:
        try:
            if earlier := self._tasks.reuse_to_validate(asked.request, images):
                self._task_calls.appendleft(asked)
                self._validating = True
                self.in_io.add(asked.mark.id)
                request = ValidateReused(asked.mark.id, earlier.structured)
                self._io.start(request, partial(self._reuse_validated, images))
            else:
                self._tasks.request(*asked, images)
        except Refusal as refusal:
            self._refuse(asked.mark.id, refusal)

    def _reuse_validated(self, images: tuple[TaskImage, ...], done: IoDone) -> None:
        asked, self._validating = self._task_calls.popleft(), False
        self.in_io.discard(asked.mark.id)
        if self._replies.closed:
            return
        # A validator that is itself broken is no reason to pay again.
        if problems := done.value:
            self._out.warn(f"{asked.request.name} runs again, since validators reject its answer: {problems}")
        try:
            self._tasks.request(*asked, images, reuse=not problems)
        except Refusal as refusal:
            self._refuse(asked.mark.id, refusal)
        self._request_tasks()

    def _task(self, request: call_payloads.TaskCall) -> TaskState:
        if task := self._state.tasks.get(request.task_id):
            return task
        raise Refusal("UNKNOWN_TASK", f"This run has started no task '{clip(request.task_id, 80)}'.")

    def _wait(self, call: int, request: call_payloads.WaitCall) -> None:
        task, timeout = self._task(request), request.timeout_ms
        if timeout is not None and timeout <= 0:
            raise Refusal("WAIT_TIMEOUT", "wait(): timeoutMs must be above 0.")
        if task.result:
            self._tasks.give_result(task, call)
            return
        waited = self._children.open(task.id)
        assert waited
        waited.waits.append(call)
        if timeout is not None:
            self._out.do(StartTimer(timeout / 1000, WaitExpired(task.id, call)))

    def wait_expired(self, expired: WaitExpired) -> None:
        task = self._children.open(expired.task_id)
        if expired.call in self._polls:
            self._polls.remove(expired.call)
            self._replies.value(expired.call, self._snapshot(self._state.tasks[expired.task_id]))
        elif task and expired.call in task.waits:
            task.waits.remove(expired.call)
            fault = Fault("WAIT_TIMEOUT", f"The wait for {task.id} timed out. The task goes on.")
            self._replies.fault(expired.call, fault)

    def _poll(self, call: int, task: TaskState) -> None:
        if running := self._children.open(task.id):
            running.polls += 1
            if running.polls > _PROMPT_POLLS:
                self._polls.add(call)
                self._out.do(StartTimer(_POLL_SECONDS, WaitExpired(task.id, call)))
                return
        self._replies.value(call, self._snapshot(task))

    def _snapshot(self, task: TaskState) -> dict[str, Json]:
        result, running = task.result, self._children.open(task.id)
        child_id = result.child_id if result else task.child_id
        fields = {
            "taskId": task.id,
            "name": task.name,
            "status": result.status if result else "running",
            "startedAt": task.started_at,
            "endedAt": result.ended_at if result else None,
            "phase": task.phase,
            "phaseId": f"phase-{task.phase}" if task.phase else None,
            "childId": child_id,
            "childAgentId": child_id,
            "lastText": result.final_text if result else running and running.last_text,
            "finalText": result.final_text if result else None,
        }
        known = {key: value for key, value in fields.items() if value is not None}
        if result and result.structured is not msgspec.UNSET:
            return known | {"structured": result.structured}
        return known

    def _stop(self, call: int, request: call_payloads.StopCall) -> None:
        if running := self._children.open(self._task(request).id):
            running.stops.append(call)
            self._children.stop(running, request.reason)
        else:
            self._replies.value(call)

    def _artifact(self, call: int, request: call_payloads.ArtifactCall) -> None:
        name = request.name
        if name in self._state.artifacts or name in self._writing.values():
            raise Refusal("ARTIFACT_EXISTS", f"This run already has an artifact named '{clip(name, 80)}'.")
        self._writing[call] = name
        self._start_io(call, WriteArtifact(name, request.value))

    def _io_done(self, call: int, done: IoDone) -> None:
        self.in_io.discard(call)
        name = self._writing.pop(call, None)
        if done.fault:
            self._replies.fault(call, done.fault)
        elif name is None:
            self._replies.value(call, done.value)
        else:
            self._out.record(ArtifactWritten(name, done.value))
            self._replies.value(call, {"name": name, "path": done.value})

    @property
    def writing(self) -> bool:
        return bool(self._writing)
