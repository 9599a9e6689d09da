"""Carries out a Child's I/O requests on the I/O loop, and answers each with one message."""

import asyncio
import os
import secrets
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, assert_never

import msgspec

from ...agents.project.instruction_files import instruction_paths
from ...protocol.base import Json
from ...protocol.errors import CallboardError, Refusal
from ...protocol.evidence import Evidence, VerificationReport
from ...protocol.messages import Assignment, BaselineTaken
from ...protocol.tasks import WorktreePath
from ...protocol.turns import Access
from ...sandbox.checker.pool import Valid
from ...sandbox.commands.background import TaskCommands
from ...sandbox.evidence.baseline import Baseline, ChangedFiles, changes_since, excuse, take_baseline
from ...sandbox.evidence.verification import assess
from ...sandbox.git import worktrees
from ...sandbox.merge.config_files import look_at_config_files
from ...sandbox.working_copy.setup import SETUP_FAILED
from ..wiring import ChildWiring
from . import effects as e
from . import messages as m


class ChildIo:
    """Keeps the baseline between requests, since the recorded form of a large one is less exact."""

    def __init__(self, wiring: ChildWiring, assignment: Assignment, commands: TaskCommands | None) -> None:
        self._wiring, self._turn, self._commands = wiring, assignment.turn, commands
        self._validated_by = assignment.validated_by
        recorded = assignment.baseline
        self._baseline = None if recorded is None else msgspec.convert(recorded, Baseline)
        self._changes = ChangedFiles({}, {})
        """What the last `Assess` saw."""
        self._cancel: Future[None] = Future()

    def cancel(self) -> None:
        """End a worktree's set-up or a check, either of which can take minutes. Any thread may call it."""
        self._cancel.cancel()

    async def answer(self, request: e.ChildIoRequest) -> m.IoResult:
        try:
            return await self._carry_out(request)
        except CallboardError as error:
            return m.IoFailed(str(error), fatal=error.code == SETUP_FAILED)
        except Exception as error:
            return m.IoFailed(repr(error))

    async def _carry_out(self, request: e.ChildIoRequest) -> m.IoResult:
        workspace = self._turn.access.workspace
        match request:
            case e.OpenWorktree(place):
                return await self._unless_cancelled(self._open(place))
            case e.TakeBaseline(access, watched):
                return BaselineTaken(self._adopt(await asyncio.to_thread(take_baseline, access, watched)))
            case e.ValidateAnswer(schema, text, data):
                return await self._validate(schema, text, data)
            case e.Assess():
                return await asyncio.to_thread(self._assess, request)
            case e.StartCheck():
                return await self._unless_cancelled(self._check(request))
            case e.ExcuseChanges(access):
                return await asyncio.to_thread(self._excuse, access)
            case e.InspectConfigFiles(worktree):
                if self._commands:
                    await self._commands.close()
                instructions = await asyncio.to_thread(instruction_paths, workspace)
                return await asyncio.to_thread(look_at_config_files, workspace, worktree, instructions)
            case e.SweepWorktree(worktree):
                return m.WorktreeSwept(await worktrees.remove_if_unchanged(workspace, worktree))
            case _:
                assert_never(request)

    async def _validate(self, schema: Json, text: str, data: Json) -> m.SchemaChecked:
        result = await self._wiring.checker.validate(schema, text, data)
        if not isinstance(result, Valid):
            return m.SchemaChecked(problems=result.reason)
        if (call := self._validated_by) and (
            problems := await self._wiring.validators(self._turn.run_id, call, result.value)
        ):
            return m.SchemaChecked(problems=problems)
        return m.SchemaChecked(result.value)

    async def _unless_cancelled(self, work: Coroutine[Any, Any, m.IoResult]) -> m.IoResult:
        task = asyncio.create_task(work)
        self._cancel.add_done_callback(lambda _: task.get_loop().call_soon_threadsafe(task.cancel))
        await asyncio.wait([task])
        return m.IoCancelled() if task.cancelled() else task.result()

    async def _open(self, place: WorktreePath) -> m.WorktreeReady:
        turn, wiring = self._turn, self._wiring
        copy = await wiring.working_copies.open(turn.run_id, turn.access, place, wiring.settings.worktree)
        return m.WorktreeReady(copy.worktree, copy.access, copy.warnings)

    def _assess(self, request: e.Assess) -> m.Assessed:
        rules, access = request.rules, request.access
        try:
            if self._baseline:
                self._changes = changes_since(self._baseline, access)
        except Refusal as refusal:
            report = VerificationReport(False, (refusal.message,), rules.enforcement, (), (), 0, False)
            return m.Assessed(report, readable=False)
        tools_only = self._turn.setup.kind == "model"
        return m.Assessed(
            assess(rules, access, request.text, request.tools_ran, self._changes, tools_only=tools_only)
        )

    async def _check(self, request: e.StartCheck) -> m.CheckFinished | m.CheckRefused:
        evidence_id = f"{self._turn.task_id}-check-{secrets.token_hex(4)}"
        # A check may be there to test the task's server. With none, no file left in /tmp can help it pass.
        shared = self._commands.sandbox if self._commands and self._commands.running else None
        try:
            evidence, *_ = await self._wiring.run_check(
                request.check, request.access, evidence_id, shared=shared
            )
        except Refusal as refusal:
            return m.CheckRefused(refusal.message)
        own = evidence.status == "spawn-error" and await asyncio.to_thread(_is_workspace_script, evidence)
        return m.CheckFinished(evidence, own)

    def _excuse(self, access: Access) -> m.ChangesExcused:
        assert self._baseline
        excused = excuse(self._baseline, self._changes, access)
        return m.ChangesExcused(None if excused == self._baseline else self._adopt(excused))

    def _adopt(self, baseline: Baseline) -> Json:
        """Keep the baseline, and give the form of it that is recorded."""
        self._baseline = baseline
        return msgspec.json.decode(msgspec.json.encode(baseline.for_the_record()))


def _is_workspace_script(evidence: Evidence) -> bool:
    program = os.path.join(evidence.cwd, evidence.argv[0])
    return "/" in evidence.argv[0] and not os.path.isabs(evidence.argv[0]) and os.path.isfile(program)
