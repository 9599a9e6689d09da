"""The tools that run a work's declared checks and file operations. A known failure is not rerun unchanged."""

import hashlib
import re
import shlex

import msgspec
from msgspec.structs import replace

from ....protocol.evidence import Check, Evidence
from ....protocol.teams import events as f
from ....protocol.teams.plans import CHECK_TOOL, CheckRun
from ....protocol.teams.state import Failure, Work
from ....protocol.values import clip
from ...child.verifier import doubt_warning
from ..state.context import Caller, Refused, Result, TeamContext
from ..state.effects import Execute, Handle, Hash, PendingCall
from ..state.gate_text import both_ends
from ..state.next_steps import CORRECT_CHECKS
from . import arguments as a
from .duplicates import relative
from .schemas import violation

_DEFAULT_TIMEOUT_MS = 120_000
_MOST_FORCED = 2
_CUT_SHORT = {"spawn-error": "could not start", "timeout": "timed out"}
_NETWORK = re.compile(
    r"connection (refused|reset|timed out)|name resolution|network is unreachable"
    r"|ECONN(REFUSED|RESET)|ETIMEDOUT",
    re.IGNORECASE,
)


def check_command(ctx: TeamContext, caller: Caller, args: a.ExecCheckArgs) -> Result:
    """Find the declared check that a call means: by its command, its id, or as the work's only one."""
    work = ctx.work(args.work_id, caller) if args.work_id else _work_with(ctx, caller, args.check_id)
    found = [each for each in work.spec.checks if args.check_id in (None, each.check_id)]
    if args.command:
        line = " ".join((args.command, *args.argv))
        same = [each for each in work.spec.checks if (each.command, each.argv) == (args.command, args.argv)]
        found = (
            same
            or [each for each in found if line in (" ".join(each.words), shlex.join(each.words))]
            or [each for each in found if args.check_id and line == each.command]
        )
    if len({each.words for each in found}) != 1:
        raise _not_declared(work)
    return {"arguments": {"work_id": work.id, "command": found[0].command, "argv": list(found[0].argv)}}


def _work_with(ctx: TeamContext, caller: Caller, check_id: str | None) -> Work:
    team = ctx.team
    ids = team.members[caller.member].works if caller.role == "member" else team.works
    works = [team.works[id] for id in ids if any(c.check_id == check_id for c in team.works[id].spec.checks)]
    found = [work for work in works if work.stale or work.stage == "awaiting_verification"] or works
    if len(found) != 1:
        choice = f", one of: {', '.join(work.id for work in found[:20])}" if found else ", and its check_id"
        raise violation("work_id", f"Give the work's id{choice}")
    return found[0]


def exec_check(ctx: TeamContext, caller: Caller, args: a.ExecCheckArgs) -> PendingCall:
    """Runs only the very command that it is given, which is the one that was permitted."""
    team, work = ctx.team, ctx.work(args.work_id or "", caller)
    declared = [each for each in work.spec.checks if each.words == (args.command, *args.argv)]
    if not declared:
        raise _not_declared(work)
    if args.scope == "live":
        raise Refused(
            "LIVE_SCOPE_UNAVAILABLE", "No check can show live behaviour.", "Use the scope `offline`."
        )
    if args.scope == "batch" and caller.role != "lead":
        raise Refused("TEAM_LEAD_REQUIRED", "Only the lead runs `batch` checks.", "Use the scope `offline`.")
    paths = work.spec.outputs if not args.artifacts else args.artifacts
    timeout = min(args.timeout_ms or _DEFAULT_TIMEOUT_MS, ctx.settings.execution.max_timeout_ms)
    artifacts = tuple({relative(path, ctx.roots): None for path in paths})
    check = Check(declared[0].words, args.cwd, artifacts, timeout)
    revision, attempt_id = work.revision, work.attempts[-1].id if work.attempts else None

    if any(team.runs[id].evidence.status != "completed" for id in work.runs):
        hashes = yield Hash(_bearing_on(ctx, work, check))
        known = (team.failures.get(_fingerprint(work, check, hashes, timed)) for timed in (False, True))
        if failure := next(filter(None, known), None):
            _refuse_repeat(failure, args.force_reason)
            if args.force_reason:
                ctx.record(f.RepeatForced(work.id, failure.last.fingerprint, args.force_reason))

    evidence, stdout, stderr = yield Execute(check)
    evidence = replace(evidence, id=f"check-{len(team.runs) + 1}")
    indexes = tuple(sorted({index for each in declared for index in each.acceptance_indexes}))
    run = CheckRun(work.id, revision, declared[0].check_id, indexes, args.scope, evidence, attempt_id)
    ctx.record(f.CheckRan(work.id, run))
    if evidence.doubt:
        ctx.out.warn(doubt_warning(evidence.doubt))
    result: Result = {
        "run_id": evidence.id,
        "status": evidence.status,
        "exit_code": evidence.exit_code,
        "acceptance_indexes": list(indexes),
        "stdout": both_ends(stdout),
        "stderr": both_ends(stderr),
    }
    if missing := [each.path for each in evidence.artifacts if each.after is None]:
        result["warnings"] = [f"These do not exist, so this run cannot vouch for them: {', '.join(missing)}."]
    if evidence.status == "completed":
        return result
    hashes = yield Hash(_bearing_on(ctx, work, check))
    fingerprint = _fingerprint(work, check, hashes, evidence.status == "timeout")
    code, kind, advice = _classify(evidence)
    ended = _CUT_SHORT.get(evidence.status, f"ended {evidence.status}, exit code {evidence.exit_code}")
    detail = f"`{clip(shlex.join(check.argv), 200)}` {ended}."
    ctx.record(f.FailureNoted(work.id, fingerprint, CHECK_TOOL, code, kind, detail, advice))
    return Refused(code, detail, advice, **result).result


def _not_declared(work: Work) -> Refused:
    known = [{"check_id": e.check_id, "command": e.command, "argv": list(e.argv)} for e in work.spec.checks]
    return Refused(
        "VERIFICATION_COMMAND_NOT_DECLARED",
        f"That does not name one of the checks of '{work.id}'.",
        f"Name one of `declared` by its check_id, or by its command and argv. For another, {CORRECT_CHECKS}.",
        declared=known,
    )


def _bearing_on(ctx: TeamContext, work: Work, check: Check) -> tuple[str, ...]:
    """The files whose change could fix a failed check, including any that its command line names."""
    needed = (path for need in work.spec.dependencies for path in ctx.team.works[need.work_id].spec.outputs)
    words = (f"{check.cwd or '.'}/{word.partition('::')[0]}" for word in check.argv if 0 < len(word) < 300)
    paths = {*work.spec.claims, *work.spec.inputs, *check.artifacts, *needed, *words}
    return tuple(sorted({relative(path, ctx.roots) for path in paths} - {"."}))


def _fingerprint(work: Work, check: Check, hashes: dict[str, str | None], timed_out: bool) -> str:
    """Hash a check's inputs, to recognise a repeated failure. The timeout counts only if it was hit."""
    check = check if timed_out else replace(check, timeout_ms=_DEFAULT_TIMEOUT_MS)
    versions = work.receipt.artifacts if work.receipt else ()
    return hashlib.sha256(msgspec.json.encode((work.id, work.revision, check, versions, hashes))).hexdigest()[
        :16
    ]


def _refuse_repeat(failure: Failure, reason: str | None) -> None:
    forced = reason is not None and len(reason.strip()) >= 8 and failure.forced < _MOST_FORCED
    if failure.last.kind in ("deterministic", "permission") and not forced:
        force = "If the cause lay elsewhere and is mended, pass a force_reason of 8 characters or more."
        force = force if failure.forced < _MOST_FORCED else "It cannot be forced again."
        raise Refused(
            "REPEATED_DETERMINISTIC_FAILURE",
            f"{failure.last.detail} Nothing that it rests on has changed since.",
            f"{failure.last.advice} {force}",
            fingerprint=failure.last.fingerprint,
        )


def _classify(evidence: Evidence) -> tuple[str, f.FailureClass, str]:
    if evidence.status == "spawn-error":
        kind = "permission" if "permission denied" in evidence.stderr.tail.lower() else "deterministic"
        return "CHECK_NOT_STARTED", kind, f"`command` must be a program that exists here: {CORRECT_CHECKS}."
    if evidence.status == "timeout":
        return "CHECK_TIMEOUT", "deterministic", "Mend what hangs, or pass a higher timeout_ms."
    if any(each.before != each.after for each in evidence.artifacts):
        return "CHECK_FAILED", "source-changed", "Its files changed while it ran. Run it again."
    if evidence.lacks:
        return "CHECK_FAILED", "transient-network", " ".join(lack.for_model for lack in evidence.lacks)
    if _NETWORK.search(evidence.stderr.tail):
        return "CHECK_FAILED", "transient-network", "It may pass if run again, where checks have a network."
    repair = "Reject the work with what failed, then use team_work_continue."
    return "CHECK_FAILED", "deterministic", f"{repair} If the check itself is wrong, {CORRECT_CHECKS}."


def handle_file(ctx: TeamContext, caller: Caller, args: a.MaterializeArgs) -> PendingCall:
    work = ctx.work(args.work_id, caller)
    done = yield Handle(args.op, args.source, args.to, work.spec.claims, args.overwrite, args.expect_sha256)
    if done.changed:
        ctx.record(f.FileCopied(work.id, args.source, done.path, done.sha256))
    return {
        "op": args.op,
        "path": done.path,
        "size": done.size,
        "sha256": done.sha256,
        "changed": done.changed,
    }
