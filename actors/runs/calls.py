"""What each call of a script does."""

import zlib

import msgspec

from ...protocol.base import Json
from ...protocol.errors import Refusal
from ...protocol.events import ArtifactWritten, CallMark
from ...protocol.fold import TaskState
from ...protocol.messages import ErrandDone, WaitExpired
from ...protocol.scripts import Call, Fault
from ...protocol.values import clip
from . import requests
from .effects import LoadWorkflow, ReadFile, StartTimer, WriteArtifact
from .outbox import Outbox
from .replies import Replies
from .requests import read
from .tasks import Tasks, not_running

# `parallel` and `pipeline` turn these into null. Any other refusal is fatal.
_ORDINARY = frozenset({"UNKNOWN_TASK", "TASK_NOT_RUNNING", "WAIT_TIMEOUT", "ARTIFACT_EXISTS"})
# Scripts have no timers, so one that polls a task would spin, and journal a reply each time round.
_PROMPT_POLLS = 20
_POLL_SECONDS = 0.25


def mark_of(call: Call) -> CallMark:
    return CallMark(call.id, zlib.crc32(call.payload, zlib.crc32(call.op.encode())), call.after)


class Calls:
    def __init__(self, out: Outbox, replies: Replies, tasks: Tasks) -> None:
        self._out = out
        self._state = out.state
        self._replies = replies
        self._tasks = tasks
        self._writing: dict[int, str] = {}
        """By call, the names of artifacts on their way to the disk."""
        self._polls: set[int] = set()

    def take(self, call: Call) -> None:
        mark = self._replies.pending[call.id] = mark_of(call)
        try:
            self._dispatch(call, mark, msgspec.json.decode(call.payload))
        except Refusal as refusal:
            self._replies.fault(call.id, Fault(refusal.code, refusal.message, refusal.code not in _ORDINARY))

    def _dispatch(self, call: Call, mark: CallMark, payload: Json) -> None:
        match op := call.op:
            case "agent":
                self._tasks.request(requests.read_agent(payload, self._out.warn), mark, call.phase, op)
            case "runAgent" | "spawnAgent":
                self._tasks.request(requests.read_task(op, payload), mark, call.phase, op)
            case "wait":
                self._wait(call.id, read(op, payload, requests.WaitCall))
            case "snapshot":
                self._poll(call.id, self._task(read(op, payload, requests.TaskCall)))
            case "send":
                self._send(call.id, read(op, payload, requests.SendCall))
            case "stop":
                self._stop(call.id, read(op, payload, requests.StopCall))
            case "load":
                load = read("workflow", payload, requests.LoadCall)
                if not (target := load.script_path or load.name):
                    raise Refusal("BAD_CALL", "workflow() needs a name or {scriptPath}.")
                self._out.do(LoadWorkflow(call.id, target))
            case "readFile":
                self._out.do(ReadFile(call.id, read(op, payload, requests.ReadFileCall).path))
            case "artifact":
                self._artifact(call.id, read(op, payload, requests.ArtifactCall))
            case _:
                raise Refusal("NOT_AVAILABLE", f"`{op}` is not available in this version of Callboard.")

    def _task(self, request: requests.TaskCall) -> TaskState:
        if task := self._state.tasks.get(request.task_id):
            return task
        raise Refusal("UNKNOWN_TASK", f"This run has started no task '{clip(request.task_id, 80)}'.")

    def _wait(self, call: int, request: requests.WaitCall) -> None:
        task, timeout = self._task(request), request.timeout_ms
        if timeout is not None and timeout <= 0:
            raise Refusal("WAIT_TIMEOUT", "wait(): timeoutMs must be above 0.")
        if task.result:
            self._replies.result(call, task.result)
            return
        waited = self._tasks.open(task.id)
        assert waited
        waited.waits.append(call)
        if timeout is not None:
            self._out.do(StartTimer(timeout / 1000, WaitExpired(task.id, call)))

    def wait_expired(self, expired: WaitExpired) -> None:
        task = self._tasks.open(expired.task_id)
        if expired.call in self._polls:
            self._polls.remove(expired.call)
            self._replies.value(expired.call, self._snapshot(self._state.tasks[expired.task_id]))
        elif task and expired.call in task.waits:
            task.waits.remove(expired.call)
            fault = Fault("WAIT_TIMEOUT", f"The wait for {task.id} timed out. The task goes on.")
            self._replies.fault(expired.call, fault)

    def _poll(self, call: int, task: TaskState) -> None:
        if running := self._tasks.open(task.id):
            running.polls += 1
            if running.polls > _PROMPT_POLLS:
                self._polls.add(call)
                self._out.do(StartTimer(_POLL_SECONDS, WaitExpired(task.id, call)))
                return
        self._replies.value(call, self._snapshot(task))

    def _snapshot(self, task: TaskState) -> dict[str, Json]:
        result, running = task.result, self._tasks.open(task.id)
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

    def _send(self, call: int, request: requests.SendCall) -> None:
        task = self._task(request)
        if running := self._tasks.open(task.id):
            self._tasks.send(running, request.content, call)
        elif task.provider == "rehearsal":
            # It answered at once, where a real child would still be at work.
            self._replies.value(call)
        else:
            self._replies.fault(call, not_running(task.id))

    def _stop(self, call: int, request: requests.StopCall) -> None:
        if running := self._tasks.open(self._task(request).id):
            running.stops.append(call)
            self._tasks.stop(running, request.reason)
        else:
            self._replies.value(call)

    def _artifact(self, call: int, request: requests.ArtifactCall) -> None:
        name = request.name
        if name in self._state.artifacts or name in self._writing.values():
            raise Refusal("ARTIFACT_EXISTS", f"This run already has an artifact named '{clip(name, 80)}'.")
        self._writing[call] = name
        self._out.do(WriteArtifact(call, name, request.value))

    def errand_done(self, done: ErrandDone) -> None:
        name = self._writing.pop(done.call, None)
        if done.fault:
            self._replies.fault(done.call, done.fault)
        elif name is None:
            self._replies.value(done.call, done.value)
        else:
            self._out.record(ArtifactWritten(name, done.value))
            self._replies.value(done.call, {"name": name, "path": done.value})

    @property
    def writing(self) -> bool:
        return bool(self._writing)
