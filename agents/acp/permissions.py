"""Decides an outside agent's permission requests, and reports what its tools did."""

import asyncio
import itertools
import os
from collections.abc import Callable, Sequence
from typing import cast

from msgspec.structs import replace

from ...protocol.base import PERMISSIONS, Permission
from ...protocol.errors import Refusal
from ...protocol.turns import (
    Access,
    MayHaveWritten,
    Remarked,
    Report,
    ToolApproval,
    ToolDenied,
    ToolRan,
    ToolResult,
    ToolWanted,
    Turn,
)
from ...sandbox.files.deny_rules import why_command_denied, why_tool_denied
from ...sandbox.files.paths import Bounds
from ..tools.allow_patterns import granted_argv
from ..tools.lent import Loan
from ..tools.toolbox import Toolbox
from .calls import ToolCall

_OUR_TOOLS = {"read": "read", "search": "search", "edit": "edit", "delete": "edit", "move": "edit"}


class AcpPermissions:
    def __init__(self, turn: Turn, report: Callable[[Report], None]) -> None:
        self._setup = turn.setup
        self._access = turn.access
        self._report = report
        self._verdicts: dict[int, asyncio.Future[bool]] = {}
        self._requests = itertools.count(1)
        self.loan = Loan(turn, report)
        self.toolbox = Toolbox((), turn.setup, turn.access, report, self.loan, self._requests)
        """Holds only the lent tools, and checks their calls as they arrive over MCP."""
        self._wrote = False
        self._withdrawn = False
        self.sealed = False
        """The workspace is mounted read-only, so no call changes it."""

    async def admits(self, call: ToolCall, *, possible: bool) -> bool:
        """Decide whether a call may run. `possible` is whether the agent offers an "allow once" option."""
        if possible and self._lent(call):
            return True
        if reason := await asyncio.to_thread(_why_closed, call, self._access):
            # The protocol gives a rejection no text, so only the user can be told why.
            self._report(Remarked(f"An agent was refused '{call.detail}': {reason}"))
            return False
        needs = call.needs
        if needs == "write" and not await asyncio.to_thread(_ordinary, call.paths, self._access):
            needs = "shell"
        if possible and (self._granted(call, needs) or await self._approved(call)):
            self.may_run(call)
            return True
        if not self._withdrawn:
            self._report(ToolDenied(call.name, needs, call.detail))
        return False

    def withdraw(self) -> None:
        """Deny all pending approvals, since the turn is cancelled and no answer will come."""
        self._withdrawn = True
        self.toolbox.withdraw()
        for request in list(self._verdicts):
            self.settle(ToolApproval(request, False))

    def settle(self, answer: ToolApproval | ToolResult) -> None:
        if isinstance(answer, ToolResult) or answer.request not in self._verdicts:
            self.toolbox.settle(answer)
        elif not (waiting := self._verdicts.pop(answer.request)).done():
            waiting.set_result(answer.approved)

    def may_run(self, call: ToolCall) -> None:
        """Report a possible write. An agent need not ask permission, so any call it announces may run."""
        if self._mutates(call) and not self._wrote:
            self._wrote = True
            self._report(MayHaveWritten())

    def ran(self, call: ToolCall) -> None:
        if self._setup.verification is not None:
            for path in call.paths or [None]:
                self._report(ToolRan(call.name, self._mutates(call), path))

    def _mutates(self, call: ToolCall) -> bool:
        return call.needs != "read" and not self.sealed and not self._lent(call)

    def _lent(self, call: ToolCall) -> bool:
        return call.is_among(self.loan.tools.values())

    def _granted(self, call: ToolCall, needs: Permission) -> bool:
        if self._setup.read_only:
            return needs == "read"
        if PERMISSIONS.index(needs) <= PERMISSIONS.index(self._access.permissions):
            return True
        # Only the command itself counts: a title is prose, and need not say what runs.
        return call.runs_command and bool(granted_argv(call.command, self._access.allow))

    async def _approved(self, call: ToolCall) -> bool:
        if self._withdrawn or self._setup.read_only or not self._access.attended:
            return False
        wanted = ToolWanted(next(self._requests), call.name, call.arguments, call.detail)
        verdict = self._verdicts[wanted.request] = asyncio.get_running_loop().create_future()
        self._report(wanted)
        return await verdict


def _ordinary(paths: Sequence[str], access: Access) -> bool:
    """Whether the `write` level covers these files, as it would for a model's tools."""
    # The agent's own tools do not remap the checkout's paths, so those count as outside a worktree.
    bounds = Bounds(replace(access.for_script(), worktree=None, write_scopes=None))
    try:
        for path in paths:
            bounds.resolve_for_writing(path if "\0" in path else os.path.expanduser(path))
    except Refusal:
        return False
    return True


def _why_closed(call: ToolCall, access: Access) -> str | None:
    """Why no permission or approval can allow the call (a secret file or a deny rule), or None."""
    if call.runs_command:
        given = call.arguments.get("command")
        words = [str(word) for word in cast("list[object]", given)] if isinstance(given, list) else None
        if reason := why_command_denied(access.deny, words or call.command or call.title):
            return reason
    elif reason := why_tool_denied(access.deny, _OUR_TOOLS.get(call.kind, call.name)):
        return reason
    bounds = Bounds(access)
    why = bounds.closed.why_unwritable if call.needs == "write" else bounds.closed.why_unreadable
    for given in call.paths:
        if "\0" not in given:
            path = os.path.join(bounds.top, os.path.expanduser(given))
            end = "/" if os.path.isdir(path) else ""
            if reason := why(os.path.normpath(path) + end) or why(os.path.realpath(path) + end):
                return reason
    return None
