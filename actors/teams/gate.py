"""The user's gate: runs their checks at the start, and whenever the lead tries to finish.

The checks come from the launch, which no tool changes. At a finish they run while no agent but the lead has
a turn. The lead's commands can still change files, so a pass is confirmed once the lead is gone too.
"""

import shlex
from collections.abc import Callable, Generator, Hashable
from typing import Any

from msgspec.structs import replace

from ...protocol.evidence import Check, Evidence
from ...protocol.teams import events as f
from ...protocol.teams.gate import ChangedTest, CommandLines, failures
from ...protocol.teams.plans import LEAD, USER
from ...protocol.values import clip
from ..child.verifier import doubt_warning
from .scheduling.children import RunningChild, TeamChildren
from .scheduling.workflow_runs import WorkflowRuns
from .state.context import Refused, Result, TeamContext
from .state.effects import CompareTests, Execute, HashTests, PendingCall, StampFiles, Until
from .state.gate_text import both_ends, how_it_ended

_HINT = (
    "The team cannot finish until they pass. Have the member that owns the code mend it: give it this output"
    " with team_message, or in a new mission. Then end your turn. If only a person can help, say why."
)


class Gate:
    def __init__(self, ctx: TeamContext, children: TeamChildren, workflows: WorkflowRuns) -> None:
        self._ctx, self._children, self._workflows = ctx, children, workflows
        self._gate = ctx.team.gate
        self._finishing: dict[Hashable, list[RunningChild]] = {}
        """By call of `team_finish` that is under way, the children that it has told to leave."""
        self._tested: str | None = None
        """The files' stamp from just before the last try to finish. A new host has none."""
        self.waits_for: str | None = None

    @property
    def holds(self) -> bool:
        """Whether no turn may start."""
        return bool(self._finishing)

    @property
    def first_run_is_due(self) -> bool:
        return bool(self._gate.checks) and self._gate.test_hashes is None

    def take(self, checks: CommandLines) -> None:
        """Record the launch's checks, if they are not those that the team has."""
        ctx = self._ctx
        if checks == self._gate.checks:
            return
        ctx.record(f.GateSet(checks, by=USER))
        if ctx.team.members[LEAD].turns:
            now = ", ".join(f"`{shlex.join(argv)}`" for argv in checks) or "none"
            ctx.out.warn(f"The team's checks were changed when it was resumed. They are now: {now}.")
            ctx.tell(LEAD, "notice", f"The user has changed their checks. They are now: {now}.", "gate")

    def at_start(self) -> PendingCall:
        ctx = self._ctx
        ran = yield from self._run("start")
        evidence = tuple(each for each, _, _ in ran)
        for each in evidence:
            # A script may be the team's to write, but no agent should be paid to wait for a program.
            if each.status == "spawn-error" and "/" not in each.argv[0]:
                raise Refused(
                    "CHECK_NOT_STARTED",
                    f"Your check `{shlex.join(each.argv)}` cannot be started, so the team could never finish:"
                    f" {clip(each.stderr.tail.strip(), 500)} Install it, or resume with another --check.",
                    "",
                )
        hashes = yield HashTests(self._gate.checks)
        ctx.record(f.GateRan("start", evidence, hashes))
        return {}

    def at_finish(self, call: Hashable, refuse_unfinished: Callable[[], None]) -> PendingCall:
        """Raise `Refused` unless all checks pass. Call `release` once `call` has its answer."""
        if not self._gate.checks:
            return {}
        self._finishing[call] = [child for child in self._others() if not (child.leaving or child.stopping)]
        for child in self._finishing[call]:
            self._children.let_leave(child)
        if not self._is_quiet():
            self.waits_for = "the other turns to end, before the user's checks"
            yield Until(self._is_quiet)
            refuse_unfinished()
        yield from self.compare_tests()
        self._tested = yield StampFiles()
        return (yield from self._judge())

    def confirm(self) -> PendingCall:
        """With no agent left, raise `Refused` unless the checks pass on the files as they now are."""
        if self._gate.checks and (yield StampFiles()) != self._tested:
            yield from self._judge()
        return {}

    def _judge(self) -> PendingCall:
        ran = yield from self._run("finish")
        evidence = tuple(each for each, _, _ in ran)
        self._ctx.record(f.GateRan("finish", evidence))
        if failed := failures(evidence):
            message = " ".join(f"The user's check {how_it_ended(each)}." for each in failed)
            shown = [self._shown(*each) for each in ran if each[0] in failed]
            raise Refused("GATE_FAILED", message, _HINT, checks=shown)
        return {}

    def release(self, call: Hashable) -> None:
        """If the team goes on, the members that were stopped for the checks get their turns back."""
        ctx = self._ctx
        if (told := self._finishing.pop(call, None)) is None:
            return
        self.waits_for = None
        for child in told if ctx.team.summary is None else ():
            if child.stopping and not child.caller.work_id:
                text = (
                    "Your turn was cut short for the user's checks. Go on, if you have anything left to do."
                )
                ctx.tell(child.caller.member, "recovery", text, "turn")

    def compare_tests(self) -> PendingCall:
        gate = self._gate
        if gate.checks and gate.test_hashes is not None:
            # The files that the first checks name are those that were hashed.
            checks = tuple(each.argv for each in gate.at_start)
            changed: tuple[ChangedTest, ...] = yield CompareTests(checks, gate.test_hashes)
            if changed != gate.changed_tests:
                self._ctx.record(f.TestsChanged(changed))
        return {}

    def _others(self) -> list[RunningChild]:
        return [child for child in self._children.by_task.values() if child.caller.role != "lead"]

    def _is_quiet(self) -> bool:
        return not (self._others() or self._workflows.opened)

    def _run(self, stage: str) -> Generator[Execute, Any, list[tuple[Evidence, str, str]]]:
        """All run, even after a failure, so that one round of repairs can mend everything."""
        ctx, ran = self._ctx, list[tuple[Evidence, str, str]]()
        limit = ctx.settings.execution.max_timeout_ms
        for argv in self._gate.checks:
            self.waits_for = f"the user's check `{clip(shlex.join(argv), 200)}`"
            evidence, stdout, stderr = yield Execute(Check(argv, timeout_ms=limit), users=True)
            number = 0 if stage == "start" else self._gate.tries + 1
            ran.append((replace(evidence, id=f"gate-{number}-{len(ran) + 1}", argv=argv), stdout, stderr))
            if evidence.doubt:
                ctx.out.warn(doubt_warning(evidence.doubt))
            if evidence.status == "timeout":
                ctx.out.warn(
                    f"Your check `{shlex.join(argv)}` did not finish within {limit / 1000:g} s."
                    " If it needs longer, raise execution.max_timeout_ms."
                )
        return ran

    def _shown(self, evidence: Evidence, stdout: str, stderr: str) -> Result:
        return {
            "command": shlex.join(evidence.argv),
            "exit_code": evidence.exit_code,
            "failed_at_start": self._gate.failed_at_start(evidence.argv),
            "stdout": both_ends(stdout),
            "stderr": both_ends(stderr),
        }
