"""Decides an outside agent's permission requests, and reports what its tools did."""

import asyncio
import itertools
from collections.abc import Callable

from ...protocol.base import PERMISSIONS
from ...protocol.tasks import Setup
from ...protocol.turns import Access, MayHaveWritten, Report, ToolDenied, ToolRan, ToolWanted, Verdict
from ..tools.grants import granted_argv
from .calls import ToolCall


class Gate:
    def __init__(self, setup: Setup, access: Access, report: Callable[[Report], None]) -> None:
        self._setup = setup
        self._access = access
        self._report = report
        self._verdicts: dict[int, asyncio.Future[bool]] = {}
        self._requests = itertools.count(1)
        self._wrote = False
        self.sealed = False
        """The workspace is mounted read-only, so no call changes it."""

    async def admits(self, call: ToolCall) -> bool:
        if self._granted(call) or await self._approved(call):
            self.may_run(call)
            return True
        self._report(ToolDenied(call.name, call.needs, call.detail))
        return False

    def settle(self, verdict: Verdict) -> None:
        waiting = self._verdicts.pop(verdict.request, None)
        if waiting and not waiting.done():
            waiting.set_result(verdict.approved)

    def may_run(self, call: ToolCall) -> None:
        """An agent need not ask, so any call that it announces may run."""
        if self._mutates(call) and not self._wrote:
            self._wrote = True
            self._report(MayHaveWritten())

    def ran(self, call: ToolCall) -> None:
        if self._setup.verification is not None:
            for path in call.paths or [None]:
                self._report(ToolRan(call.name, self._mutates(call), path))

    def _mutates(self, call: ToolCall) -> bool:
        return call.needs != "read" and not self.sealed

    def _granted(self, call: ToolCall) -> bool:
        if self._setup.read_only:
            return call.needs == "read"
        if PERMISSIONS.index(call.needs) <= PERMISSIONS.index(self._access.permissions):
            return True
        # Only the command itself counts: a title is prose, and need not say what runs.
        return call.kind in ("execute", "other") and bool(granted_argv(call.command, self._access.allow))

    async def _approved(self, call: ToolCall) -> bool:
        if self._setup.read_only or not self._access.attended:
            return False
        wanted = ToolWanted(next(self._requests), call.name, call.arguments, call.detail)
        verdict = self._verdicts[wanted.request] = asyncio.get_running_loop().create_future()
        self._report(wanted)
        return await verdict
