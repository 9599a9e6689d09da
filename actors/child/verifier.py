"""Judges the results of a task's verification: what failed, and whether the agent could mend it."""

from msgspec.structs import replace

from ...protocol.base import Data, Json
from ...protocol.evidence import Check, Evidence, VerificationReport
from ...protocol.turns import ToolWanted
from ...protocol.values import clip


class VerificationFindings(Data, frozen=True):
    """What the verification of one answer has found so far."""

    assessment: VerificationReport
    """The result of every rule but the checks."""
    checks: tuple[Check, ...] = ()
    """Those still to run. The first is the current one."""
    failures: tuple[tuple[str, str], ...] = ()
    """For each check that failed, the reason and the end of its output."""
    doubts: tuple[str, ...] = ()
    """About checks that passed, but may not have run the agent's work."""
    mendable: bool = True

    @property
    def command(self) -> str:
        return clip(self.checks[0].command_line, 500)

    @property
    def failed(self) -> bool:
        return bool(self.assessment.reasons or self.failures)

    @property
    def problems(self) -> str:
        """The list of failures that a follow-up shows to the agent."""
        lines = [*self.assessment.reasons, *(reason + output for reason, output in self.failures)]
        return "\n".join(f"- {line}" for line in lines)

    def report(self, evidence_ids: tuple[str, ...]) -> VerificationReport:
        reasons = (*self.assessment.reasons, *(reason for reason, _ in self.failures)) or self.doubts
        return replace(self.assessment, ok=not reasons, reasons=reasons, evidence_ids=evidence_ids)

    def approval_request(self, request: int) -> ToolWanted:
        check = self.checks[0]
        arguments: dict[str, Json] = {"argv": list(check.argv)}
        if check.cwd:
            arguments["cwd"] = check.cwd
        if check.env:
            arguments["env"] = check.env
        return ToolWanted(request, "check", arguments, self.command)

    def after_check(self, evidence: Evidence, own_program: bool) -> "VerificationFindings":
        rest = replace(self, checks=self.checks[1:])
        if evidence.doubt:
            doubt = f"The check `{self.command}` passed, but proves nothing. {evidence.doubt}"
            return replace(rest, doubts=(*self.doubts, doubt))
        if evidence.status == "spawn-error" and not own_program:
            return self.not_run(f"could not be started: {clip(evidence.stderr.tail.strip(), 500)}")
        if evidence.status == "completed":
            return rest
        reason = f"The check `{self.command}` {_how_it_failed(self.checks[0], evidence)}."
        reason = " ".join((reason, *map(str, evidence.lacks)))
        return replace(rest, failures=(*self.failures, (reason, _tails(evidence))))

    def not_run(self, why: str) -> "VerificationFindings":
        """The current check cannot run, which no agent can mend. The rest are skipped."""
        failure = f"The check `{self.command}` {why}", ""
        return replace(self, checks=(), failures=(*self.failures, failure), mendable=False)


def doubt_warning(doubt: str) -> str:
    return f"A check that passed in a worktree is no proof. {doubt}"


def _how_it_failed(check: Check, evidence: Evidence) -> str:
    if evidence.status == "timeout":
        return f"did not finish within {check.timeout_ms / 1000:g} s"
    if evidence.status == "spawn-error":
        return "could not be started"
    return f"exited with code {evidence.exit_code}"


def _tails(evidence: Evidence) -> str:
    tails = {"stdout": evidence.stdout.tail.strip(), "stderr": evidence.stderr.tail.strip()}
    return "".join(f"\n<end-of-{name}>\n{tail}\n</end-of-{name}>" for name, tail in tails.items() if tail)
