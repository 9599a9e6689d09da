"""Runs a workflow in a test, with stand-ins for its agents, its commands and the person whom it asks."""

import asyncio
import hashlib
import inspect
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from .agents.function import Task, is_async
from .host.api.async_forms import off_loop
from .host.api.handle import RunHandle
from .host.api.host_api import PathLike
from .host.project.inputs import load_settings, workspace_at
from .host.runtime import Runtime
from .protocol.evidence import Check, Evidence, Output
from .protocol.questions import Question
from .protocol.turns import Access
from .protocol.views.snapshot import Snapshot
from .sandbox.evidence.checks import TAIL_CHARS
from .workflows.python.functions import Function

__all__ = ["arun_workflow", "run_workflow"]

_STAND_IN = "stand-in"


def run_workflow(target: PathLike | Function | None = None, **keywords: Any) -> Snapshot:
    """As `arun_workflow`, for a test that is not async."""
    return asyncio.run(arun_workflow(target, **keywords))


async def arun_workflow(
    target: PathLike | Function | None = None,
    *,
    agent: Callable[[Task], Any],
    check: Callable[[list[str]], Any] | None = None,
    ask: Callable[[Question], Any] | None = None,
    source: str | None = None,
    args: object = None,
    workspace: PathLike | None = None,
    timeout: float = 60,
    **settings: Any,
) -> Snapshot:
    """Run a workflow to its end in a temporary data root, and return its snapshot. No model is called.

    `agent` does every task. `check` gives a command's outcome: whether it passed, its exit code, or
    `(exit_code, stdout, stderr)`, where the last is optional. `ask` gives an answer, or None to leave the
    question open. Each may be async. An exception in `check` or `ask` is raised here.
    """
    failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    class TestRuntime(Runtime):
        if check:
            _run_check = staticmethod(partial(_check_with, check, failed))

    with ExitStack() as stack:
        temporary = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="callboard-test-")))
        (empty := temporary / "workspace").mkdir()
        folder = workspace_at(workspace or empty)
        # The project's settings must not send a test's tasks, or its news, anywhere.
        agents = dict.fromkeys((_STAND_IN, *load_settings(folder, {}).acp), agent)
        agents |= settings.pop("agents", {})
        usual: dict[str, Any] = {"default_agent": _STAND_IN, "free_agents": [*agents], "attended": False}
        usual |= {"model": _STAND_IN, "ray": False, "notify": []}
        usual |= {"permissions": "shell"} if check else {}
        runtime = await TestRuntime.aopen(temporary / "root", folder, agents=agents, **usual | settings)
        async with runtime:
            run = await runtime.astart(target, source=source, args=args, approved=True)
            answering = asyncio.create_task(_answer_until_the_end(runtime, run, ask))
            stack.callback(answering.cancel)
            done, _ = await asyncio.wait([answering, failed], timeout=timeout, return_when="FIRST_COMPLETED")
            if not done:
                waits_for = (await run.asnapshot()).wait_reason or "its tasks or its own code"
                raise TimeoutError(f"The workflow has not ended after {timeout} s. It waits: {waits_for}.")
            (failed if failed.done() else answering).result()
            return await run


async def _called(stand_in: Callable[[Any], Any], argument: object) -> Any:
    value = stand_in(argument) if is_async(stand_in) else await off_loop(partial(stand_in, argument))
    return await value if inspect.isawaitable(value) else value


async def _answer_until_the_end(
    runtime: Runtime, run: RunHandle, ask: Callable[[Question], Any] | None
) -> None:
    async for event in run.events():
        if event.type != "question-asked":
            continue
        for question in await runtime.aquestions():
            if question.id == event.data["questionId"] and question.kind == "ask":
                if ask is None:
                    raise AssertionError(f"The workflow asks {question.text!r}, and the test gave no ask=.")
                if (answer := await _called(ask, question)) is not None:
                    await runtime.aanswer(question.id, answer)


async def _check_with(
    stand_in: Callable[[list[str]], Any],
    failed: asyncio.Future[None],
    check: Check,
    access: Access,
    evidence_id: str,
    **_: object,
) -> tuple[Evidence, str, str]:
    """Runs on the host's I/O loop, in place of the command. The stand-in is called from the test's."""

    async def outcome() -> tuple[int, str, str]:
        try:
            return _outcome(await _called(stand_in, list(check.argv)))
        except BaseException as error:  # pytest's own failures are no `Exception`.
            if not (failed.done() or isinstance(error, asyncio.CancelledError)):
                failed.set_exception(error)
            return 1, "", repr(error)

    code, out, err = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(outcome(), failed.get_loop()))
    now, status = time.time_ns() // 1_000_000, "failed" if code else "completed"
    outputs = _output(out), _output(err)
    return (
        Evidence(evidence_id, check.argv, access.workspace, status, code, now, now, *outputs, (), False),
        out,
        err,
    )


def _outcome(given: Any) -> tuple[int, str, str]:
    match given:
        case bool(passed):
            return int(not passed), "", ""
        case int(code):
            return code, "", ""
        case (int(code), str(stdout)):
            return _outcome(code)[0], stdout, ""
        case (int(code), str(stdout), str(stderr)):
            return _outcome(code)[0], stdout, stderr
        case _:
            raise TypeError(f"check= must give a bool, an exit code or (exit_code, stdout), not {given!r}.")


def _output(text: str) -> Output:
    data = text.encode()
    return Output(len(data), hashlib.sha256(data).hexdigest(), text[-TAIL_CHARS:])
