"""`Workflow`: the `wf` that a Python workflow is given."""

import inspect
import json
import math
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import PurePath
from typing import Any, TypeVar, Unpack, cast, overload

from msgspec import UNSET
from msgspec.structs import replace

from ...protocol import script_events
from ...protocol.base import Json
from ...protocol.scripts import Source
from ...protocol.tasks import TaskResult
from ...protocol.values import clip, well_formed
from .bridge import PHASE, Bridge, as_data
from .errors import WorkflowError, misuse
from .fanout import advance, as_stage, items_of
from .models import TypedResult, as_model
from .nesting import Nesting
from .types import (
    Artifact,
    CheckResult,
    OtherTaskOptions,
    Synthesis,
    TaskHandle,
    TaskOptions,
    TaskSnapshot,
    camel_case,
)

T = TypeVar("T")


class TokenBudget:
    """The run's token budget, as of the last reply."""

    def __init__(self, line: Bridge) -> None:
        self._line = line

    @property
    def total(self) -> int | None:
        return self._line.budget.total

    def spent(self) -> int:
        return self._line.budget.spent

    def remaining(self) -> float:
        """Infinite if the run has no limit."""
        now = self._line.budget
        return math.inf if now.total is None else max(0, now.total - now.spent - now.reserved)


class PhaseBlock:
    """What `wf.phase(name)` returns: a context manager for `with` or `async with`."""

    def __init__(self, block: AbstractContextManager[None]) -> None:
        self._block = block

    def __enter__(self) -> None:
        self._block.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._block.__exit__(*error)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *error: Any) -> None:
        self.__exit__(*error)


class Workflow:
    """The API of a Python workflow. A call starts when awaited, and raises `WorkflowError` if refused."""

    def __init__(self, line: Bridge, nesting: Nesting, run_id: str, args: Json) -> None:
        self._line = line
        self._nesting = nesting
        self.run_id = run_id
        self.args = args
        self.budget = TokenBudget(line)
        self._models: dict[str, Any] = {}
        """By task, its output model."""

    @overload
    async def run_agent(
        self, prompt: str, *, output_schema: type[T], **options: Unpack[OtherTaskOptions]
    ) -> TypedResult[T] | None: ...

    @overload
    async def run_agent(self, prompt: str, **options: Unpack[TaskOptions]) -> TaskResult | None: ...

    async def run_agent(self, prompt: str, **options: Any) -> TaskResult | None:
        """Run a task to its end. Gives None if it failed, was stopped or could not start."""
        try:
            result = self._as_given(await self._start("runAgent", "run_agent()", prompt, options, TaskResult))
        except WorkflowError as error:
            if error.fatal:
                raise
            return None
        return result if result.succeeded else None

    async def spawn_agent(self, prompt: str, **options: Unpack[TaskOptions]) -> TaskHandle:
        """Return once the task has started."""
        return await self._start("spawnAgent", "spawn_agent()", prompt, options, TaskHandle)

    async def wait(self, task: TaskHandle | str, *, timeout_ms: float | None = None) -> TaskResult:
        """Give the task's result, of any status. After a timeout the task goes on."""
        return await self._result("wait", {"taskId": _id(task), "timeoutMs": timeout_ms})

    async def snapshot(self, task: TaskHandle | str) -> TaskSnapshot:
        return await self._line.call("snapshot", {"taskId": _id(task)}, TaskSnapshot)

    output = snapshot

    async def send(self, task: TaskHandle | str, content: str) -> None:
        await self._line.call("send", {"taskId": _id(task), "content": content})

    async def stop(self, task: TaskHandle | str, reason: str) -> None:
        await self._line.call("stop", {"taskId": _id(task), "reason": reason})

    async def parallel(
        self, jobs: Iterable[Awaitable[T] | Callable[[], Awaitable[T]]], *, concurrency: int | None = None
    ) -> list[T | None]:
        """Run coroutines, or functions that give one. An ordinary error makes its result None."""
        items = items_of(jobs, "parallel()")
        for index, job in enumerate(items):
            if not (callable(job) or inspect.isawaitable(job)):
                raise misuse(f"parallel() needs a coroutine or a function at index {index}.")
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise misuse("The concurrency of parallel() must be a whole number above 0.")
        return await advance(self._line, items, [_begin], concurrency or len(items))

    async def pipeline(self, items: Iterable[Any], *stages: Callable[..., Any]) -> list[Any]:
        """Take each item through `stage(previous, item, index)`. A stage may take fewer arguments."""
        listed = items_of(items, "pipeline()")
        for number, stage in enumerate(stages, 1):
            if not callable(stage):
                raise misuse(f"Stage {number} of pipeline() must be a function.")
        return await advance(self._line, listed, [as_stage(stage) for stage in stages], len(listed))

    @overload
    def phase(self, name: str) -> PhaseBlock: ...

    @overload
    def phase(self, name: str, body: Callable[[], Awaitable[T]]) -> Coroutine[Any, Any, T]: ...

    def phase(self, name: str, body: Callable[[], Any] | None = None) -> Any:
        """Group tasks: `with wf.phase(name):`, or `await wf.phase(name, body)`."""
        name = _text(name, "phase() needs a name.")

        async def run() -> Any:
            with self._phase(name):
                begun = _begin(body)
                return await begun if inspect.isawaitable(begun) else begun

        return PhaseBlock(self._phase(name)) if body is None else run()

    @contextmanager
    def _phase(self, name: str) -> Generator[None]:
        self._line.note(script_events.PhaseStarted(name))
        token = PHASE.set(name)
        failed = True
        try:
            yield
            failed = False
        finally:
            self._line.note(script_events.PhaseCompleted(name, failed))
            # The garbage collector ends an abandoned coroutine in another context.
            with suppress(ValueError):
                PHASE.reset(token)

    async def synthesize(self, inputs: Json, rubric: str) -> Synthesis:
        """Combine the inputs into one answer, with a read-only agent on the `deep` model tier."""
        rubric = _text(rubric, "synthesize() needs a rubric.")
        data = as_data(inputs, "The inputs of synthesize()")
        material = data if isinstance(data, str) else json.dumps(data, indent=2, ensure_ascii=False)
        prompt = (
            "Synthesize the inputs into one answer that follows the rubric."
            f"\n\nRubric:\n{rubric}\n\nInputs:\n{material}"
        )
        self._line.note(script_events.SynthesisStarted(rubric))
        task = {"name": "synthesis", "readOnly": True, "modelHint": "deep", "prompt": prompt}
        result = await self._result("runAgent", task)
        self._line.note(script_events.SynthesisCompleted(result.task_id))
        return Synthesis(result.final_text)

    async def workflow(self, target: str, args: Json = UNSET) -> Json:
        """Run a sandboxed script, by name or path, inside this run. It cannot be Python."""
        args = args if args is UNSET else as_data(args, "The args of workflow()")
        source: Source = await self._line.call("load", {"name": target}, Source)
        if source.manifest and (schema := source.manifest.input_schema) is not UNSET:
            given = {} if args is UNSET else {"args": args}
            await self._line.call("checkArgs", {"name": source.name, "schema": schema, **given})
        self._line.note(script_events.NestedStarted(source.name))
        try:
            return await self._nesting.run(self._line, source, args)
        finally:
            self._line.note(script_events.NestedCompleted(source.name))

    async def artifact(self, name: str, value: Json) -> Artifact:
        return await self._line.call("artifact", {"name": name, "value": value}, Artifact)

    def log(self, message: object, data: Json = UNSET) -> None:
        copied = data if data is UNSET else as_data(data, "The data of log()")
        self._line.note(script_events.Logged(as_data(str(message), "The message of log()"), copied))

    async def ask(
        self,
        question: str,
        *,
        schema: dict[str, Json] | None = None,
        timeout_ms: float | None = None,
        default: Json = UNSET,
    ) -> Json:
        """Wait for a person's answer: text, or data that fits `schema`.

        After `timeout_ms` it gives `default` or, without one, raises `WorkflowError` (ASK_TIMEOUT).
        """
        payload = {"question": question, "schema": schema, "timeoutMs": timeout_ms}
        return await self._line.call("ask", payload | ({} if default is UNSET else {"default": default}))

    async def check(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        artifacts: Sequence[str] | None = None,
        timeout_ms: int | None = None,
        worktree: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> CheckResult:
        """Have the host run a command, with no shell, and record it as evidence."""
        spec = {
            "argv": argv,
            "cwd": cwd,
            "artifacts": artifacts,
            "timeoutMs": timeout_ms,
            "worktree": worktree,
        }
        # `env` is omitted unless given, so that calls in older stored runs still match on replay.
        return await self._line.call("check", spec | ({"env": env} if env else {}), CheckResult)

    async def read_file(self, path: str | PurePath) -> str:
        """Read a text file. The text is journaled, so a resumed run sees the same content."""
        return await self._line.call("readFile", {"path": path}, str)

    async def read_rows(
        self,
        path: str | PurePath,
        *,
        delimiter: str | None = None,
        header: int | None = None,
        columns: Sequence[str] | None = None,
        end: int | None = None,
        encoding: str | None = None,
    ) -> list[Any]:
        """Read a CSV, TSV or JSON Lines file. `header` and `end` are line numbers. The rows are journaled."""
        options = {"delimiter": delimiter, "header": header, "columns": columns, "end": end}
        return await self._line.call(
            "readRows", options | {"path": path, "encoding": encoding, "bigIntegers": True}
        )

    async def _start(self, op: str, what: str, prompt: str, options: Any, kind: type[T]) -> T:
        model = as_model(options.get("output_schema"))
        reply = await self._line.call(op, _task(what, prompt, options), kind, model)
        if model:
            self._models[reply.task_id] = model
        return reply

    async def _result(self, op: str, payload: Json) -> TaskResult:
        return self._as_given(await self._line.call(op, payload, TaskResult))

    def _as_given(self, result: TaskResult) -> TaskResult:
        if result.structured is UNSET:
            return replace(result, structured=None)
        return TypedResult.of(result, model) if (model := self._models.get(result.task_id)) else result


def _task(what: str, prompt: object, options: TaskOptions) -> dict[str, Json]:
    text = _text(prompt, f"{what} needs a prompt: text that is not blank. The rest are keywords.")
    name = options.get("name") or clip(text.lstrip()[:200].partition("\n")[0].strip(), 60)
    return cast("dict[str, Json]", camel_case(options, TaskOptions, what)) | {"name": name, "prompt": text}


def _text(value: object, rule: str) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise misuse(rule)
    return well_formed(value)


def _id(task: TaskHandle | str) -> str:
    return task.task_id if isinstance(task, TaskHandle) else task


def _begin(job: Any, *_: object) -> Any:
    return job() if callable(job) else job
