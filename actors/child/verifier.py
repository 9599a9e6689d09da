"""One task's verification: its baseline, its rules and its checks. The Child runs it on the I/O loop."""

import asyncio
import itertools
import os
import secrets
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from ...protocol.base import Data, Json, Message
from ...protocol.errors import Refusal
from ...protocol.evidence import Check, Evidence, Verification, VerificationReport
from ...protocol.messages import Assignment, BaselineTaken, Checked
from ...protocol.turns import Access, Remarked, ToolApproval, ToolRan, ToolWanted
from ...protocol.values import clip
from ...sandbox.evidence.baseline import Baseline, ChangedFiles, changes_since, excuse, take_baseline
from ...sandbox.evidence.checks import run_check
from ...sandbox.evidence.verification import assess, needs_baseline
from ..routing.check_permission import may_run
from .prompt_files import prompt

MAX_FOLLOW_UPS = 2


class VerificationOutcome(Data, frozen=True):
    report: VerificationReport
    follow_up: str | None = None
    """What to tell the child, if it failed in a way that it could mend."""
    doubtful: bool = False
    """Nothing failed, but a check that passed may not have run the child's work."""


class Checking(Message, frozen=True):
    command: str


class Verifier:
    """`settle` and `cancel` may be called from any thread."""

    def __init__(
        self,
        rules: Verification,
        assignment: Assignment,
        loop: asyncio.AbstractEventLoop,
        tell: Callable[[BaselineTaken | Checked | ToolWanted | Checking | Remarked], None],
    ) -> None:
        self._rules = rules
        self._task_id = assignment.turn.task_id
        self._kind = assignment.turn.setup.kind
        self._recorded = assignment.baseline
        self._loop = loop
        self._tell = tell
        self._baseline: Baseline | None = None
        self._evidence_ids: list[str] = []
        self._requests = itertools.count(-1, -1)
        self._verdict: asyncio.Future[bool] | None = None
        self._approved: list[Check] = []
        self._checking: asyncio.Task[str | None] | None = None
        self._cancelled = False

    @property
    def needs_baseline(self) -> bool:
        return self._kind != "rehearsal" and needs_baseline(self._rules)

    async def prepare(self, access: Access) -> None:
        if self._recorded is None:
            self._adopt(await asyncio.to_thread(take_baseline, access, self._rules.required_changed_paths))
        else:
            self._baseline = msgspec.convert(self._recorded, Baseline)

    async def verify(
        self, access: Access, text: str, tools_ran: tuple[ToolRan, ...]
    ) -> VerificationOutcome | None:
        """Give None if a `cancel` cut the checks short. Their processes are gone by then."""
        rules, baseline = self._rules, self._baseline
        if self._kind == "rehearsal":
            return VerificationOutcome(VerificationReport(True, (), rules.enforcement, (), (), 0, False))
        try:
            changes = (
                await asyncio.to_thread(changes_since, baseline, access) if baseline else ChangedFiles({}, {})
            )
        except Refusal as refusal:
            return VerificationOutcome(
                VerificationReport(False, (refusal.message,), rules.enforcement, (), (), 0, False)
            )
        report = await asyncio.to_thread(
            assess, rules, access, text, tools_ran, changes, tools_only=self._kind == "model"
        )
        failures = [(reason, "") for reason in report.reasons]
        mendable = True
        doubts: list[str] = []
        if rules.checks:
            if self._cancelled:
                return None
            checking = self._checking = asyncio.create_task(
                self._run_checks(access.for_script(), failures, doubts)
            )
            await asyncio.wait([checking])
            if (
                baseline
                and (excused := await asyncio.to_thread(excuse, baseline, changes, access)) != baseline
            ):
                self._adopt(excused)
            if checking.cancelled():
                return None
            if refused := checking.result():
                failures.append((refused, ""))
                mendable = False
        reasons = tuple(reason for reason, _ in failures) or tuple(doubts)
        report = replace(report, ok=not reasons, reasons=reasons, evidence_ids=tuple(self._evidence_ids))
        problems = "\n".join(f"- {reason}{output}" for reason, output in failures)
        follow_up = prompt("follow_up").substitute(problems=problems).strip()
        return VerificationOutcome(
            report, follow_up if failures and mendable else None, bool(doubts and not failures)
        )

    def settle(self, verdict: ToolApproval) -> None:
        def settle() -> None:
            if self._verdict and not self._verdict.done():
                self._verdict.set_result(verdict.approved)

        self._loop.call_soon_threadsafe(settle)

    def cancel(self) -> None:
        def cancel() -> None:
            self._cancelled = True
            if self._checking:
                self._checking.cancel()

        self._loop.call_soon_threadsafe(cancel)

    async def _run_checks(
        self, access: Access, failures: list[tuple[str, str]], doubts: list[str]
    ) -> str | None:
        """Add each failure's reason and output. Give the reason if a check cannot be run at all."""
        for check in self._rules.checks:
            command = clip(check.command_line, 500)
            if not await self._permitted(check, access, command):
                why = (
                    "was turned down"
                    if access.attended
                    else "needs the 'shell' permission or an --allow pattern"
                )
                return f"The check `{command}` {why}, so it was not run."
            self._tell(Checking(command))
            try:
                evidence = await run_check(check, access, f"{self._task_id}-check-{secrets.token_hex(4)}")
            except Refusal as refusal:
                return f"The check `{command}` was not run. {refusal.message}"
            self._evidence_ids.append(evidence.id)
            self._tell(Checked(evidence))
            if evidence.doubt:
                doubts.append(f"The check `{command}` passed, but proves nothing. {evidence.doubt}")
                self._tell(Remarked(doubt_warning(evidence.doubt)))
            elif evidence.status == "spawn-error" and not await asyncio.to_thread(_is_own, evidence):
                return (
                    f"The check `{command}` could not be started: {clip(evidence.stderr.tail.strip(), 500)}"
                )
            elif evidence.status != "completed":
                failures.append((f"The check `{command}` {_fate(check, evidence)}.", _tails(evidence)))
        return None

    async def _permitted(self, check: Check, access: Access, command: str) -> bool:
        if may_run(check, access) or check in self._approved:
            return True
        if not access.attended:
            return False
        arguments: dict[str, Json] = {"argv": list(check.argv)}
        if check.cwd:
            arguments["cwd"] = check.cwd
        if check.env:
            arguments["env"] = check.env
        self._verdict = self._loop.create_future()
        self._tell(ToolWanted(next(self._requests), "check", arguments, command))
        if approved := await self._verdict:
            self._approved.append(check)
        return approved

    def _adopt(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._tell(BaselineTaken(msgspec.json.decode(msgspec.json.encode(baseline.for_the_record()))))


def doubt_warning(doubt: str) -> str:
    return f"A check that passed in a worktree is no proof. {doubt}"


def _is_own(evidence: Evidence) -> bool:
    """Whether the program is a script of the workspace, whose mode or first line the child could mend."""
    program = os.path.join(evidence.cwd, evidence.argv[0])
    return "/" in evidence.argv[0] and not os.path.isabs(evidence.argv[0]) and os.path.isfile(program)


def _fate(check: Check, evidence: Evidence) -> str:
    if evidence.status == "timeout":
        return f"did not finish within {check.timeout_ms / 1000:g} s"
    if evidence.status == "spawn-error":
        return "could not be started"
    return f"exited with code {evidence.exit_code}"


def _tails(evidence: Evidence) -> str:
    tails = {"stdout": evidence.stdout.tail.strip(), "stderr": evidence.stderr.tail.strip()}
    return "".join(f"\n<end-of-{name}>\n{tail}\n</end-of-{name}>" for name, tail in tails.items() if tail)
