"""Formats a team, a member or a work as text."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ...protocol.operator_views import Why
from ...protocol.tasks import Spend
from ...protocol.teams.events import WorkJudged, WorkReported
from ...protocol.teams.findings import ErrorGroup
from ...protocol.teams.plans import RUNTIME, USER, leaf_name
from ...protocol.teams.progress import check_word
from ...protocol.teams.view import MemberView, NeedView, TeamView, WorkView
from ...protocol.values import as_text
from .text import count, estimate, one_line, short_id, table

_LISTED = 60
_WHOLE = "Name a member or a work to see it, or pass --json for all."


def label(status: str) -> str:
    return "produced, unverified" if status == "produced" else status


def changed_checks_lines(team: TeamView) -> list[str]:
    lines = [f"{work.work_id}: {each.text}" for work in team.works for each in work.check_changes]
    return _section("Read these changes, to the checks of works that had begun", lines).splitlines()


def tally(team: TeamView) -> str:
    counts = Counter(label(work.status) for work in team.works)
    parts = [f"{counts.pop('accepted', 0):,} accepted", *(f"{n:,} {word}" for word, n in counts.items())]
    return "; ".join(parts) if team.works else "none"


def team_text(team: TeamView) -> str:
    members = [
        (m.name, m.status, str(m.turns), str(m.unread), _tokens(m.spend), estimate(m.spend))
        for m in team.members
    ]
    waits = [f"{m.name} waits for {_why(m.wait)}" for m in team.members if m.wait]
    return _joined(
        _section("Goal", [team.goal]),
        table(("MEMBER", "STATE", "TURNS", "UNREAD", "TOKENS", "ESTIMATE"), members),
        _section("Members", [*waits, *(f"{m.name}: {m.reason}" for m in team.members if m.reason)]),
        *_holdings(team, None),
        _section("The lead's summary", [team.summary] if team.summary else []),
    )


def member_text(team: TeamView, member: MemberView) -> str:
    scopes, works = member.write_scopes, (work for work in team.works if work.owner == member.name)
    lines = [
        f"Responsibility: {member.description}",
        member.reason and f"Cause: {member.reason}",
        member.wait and f"Waits for {_why(member.wait)}",
        None if scopes is None else f"Write scopes: {', '.join(scopes) or 'none'}",
        f"Its own turns: {_cost(member.own_spend)}",
        f"Its leaves{' and workflows' * any(w.plan.workflow for w in works)}: {_cost(member.leaf_spend)}",
        member.task_id and f"Conversation: {member.task_id}, {count(member.turns, 'turn')}",
        member.last_text and f"Last said: {member.last_text}",
    ]
    letters = [f"{each.topic} from {_sender(each.by)}: {each.shown or each.text}" for each in member.inbox]
    return _joined(
        _section(f"{member.name} is {member.status}", [line for line in lines if line]),
        *_holdings(team, member.name),
        _section(f"Inbox, {member.unread} unread", letters),
    )


def work_text(team: TeamView, work: WorkView, workflow: Sequence[str] = ()) -> str:
    """`workflow` says how its latest run stands."""
    plan = work.plan
    lines = [
        f"{work.title}: {plan.deliverable}",
        f"Owner {work.owner}, mission {work.mission_id}, plan revision {work.plan_revision}",
        work.wait and f"Waits for {_why(work.wait)}",
        *(workflow or [plan.workflow and f"Workflow: {plan.workflow}"]),
        None if plan.args is None else f"Its args: {as_text(plan.args)}",
        f"Outputs: {', '.join(plan.outputs)}",
        *(f"Criterion {index}: {text}" for index, text in enumerate(plan.acceptance, 1)),
        *map(_need, work.needs),
        f"Blocks: {', '.join(work.blocks)}" if work.blocks else None,
        f"To continue it: callboard team continue TEAM {shlex.quote(work.work_id)} TEXT"
        if work.can_continue
        else None,
        work.receipt and f"Receipt (a claim, not evidence): {_receipt(work.receipt)}",
        f"STALE: {', '.join(work.stale)} changed after acceptance" if work.stale else None,
        f"Cost: {_cost(work.spend)}",
    ]
    attempts = [
        f"{number} ({short_id(a.run_id) if a.run_id else a.task_id}, revision {a.plan_revision}): "
        + ": ".join(filter(None, (a.state if a.ended_at else work.status, a.detail)))
        for number, a in enumerate(work.attempts, 1)
    ]
    runs = [
        f"{run.evidence.id} {check_word(run.evidence)}, scope {run.scope}, revision {run.plan_revision},"
        f" criteria {[index + 1 for index in run.acceptance_indexes]}: {shlex.join(run.evidence.argv)}"
        for run in work.runs
    ]
    numbers = {attempt.attempt_id: number for number, attempt in enumerate(work.attempts, 1)}
    late = [
        f"Attempt {numbers[e.attempt_id]} was over when it reported: {e.outcome}" for e in work.late_results
    ]
    return _joined(
        _section(f"{work.work_id} is {label(work.status)}", [x for x in lines if x]),
        _section("Attempts", attempts),
        _section("Changed checks", [f"Revision {e.plan_revision}: {e.text}" for e in work.check_changes]),
        _section("Evidence", runs),
        _section("Verdicts", [*map(_verdict, work.verdicts)]),
        _section("Late results", late),
        _section("Errors", [_error(each) for each in team.errors if each.work_id == work.work_id]),
    )


def wait_lines(works: Iterable[WorkView]) -> list[str]:
    """Works that wait for the same thing share a line."""
    groups: defaultdict[Why, list[str]] = defaultdict(list)
    for work in works:
        if work.wait:
            groups[work.wait].append(one_line(work.work_id, 40, keep_end=True))
    return [
        f"{', '.join(ids[:8])}{f' and {len(ids) - 8:,} more' if ids[8:] else ''}:"
        f" {'wait' if ids[1:] else 'waits'} for {_why(why)}"
        for why, ids in groups.items()
    ]


def stranded_text(team: TeamView, cancelled: Sequence[str]) -> str:
    """A warning of the works that need one of those just cancelled."""
    lines = [f"{id} needs {w.work_id}" for w in team.works if w.work_id in cancelled for id in w.blocks]
    return _section("Warning: these cannot start until they are planned again", lines)


def waits_text(title: str, works: Iterable[WorkView]) -> str:
    return _section(title, wait_lines(works))


def _holdings(team: TeamView, owner: str | None) -> list[str]:
    missions = [
        f"{m.mission_id} ({m.member}): {m.status}: {one_line(m.title, 80)}"
        + "".join(f"; revision {p.plan_revision}: {count(len(p.work_ids), 'work')}" for p in m.plans[-5:])
        for m in team.missions
        if owner in (None, m.member)
    ]
    works = [work for work in team.works if owner in (None, work.owner)]
    works.sort(key=lambda work: (work.state in ("accepted", "cancelled") and not work.stale, work.state))
    rows = [
        (
            w.work_id,
            w.owner,
            label(w.status),
            str(w.plan_revision),
            str(len(w.attempts)),
            f"{sum(run.evidence.status == 'completed' for run in w.runs)}/{len(w.runs)}",
            one_line(w.title, 40),
        )
        for w in works[:_LISTED]
    ]
    listed = table(("WORK", "OWNER", "STATE", "REVISION", "ATTEMPTS", "CHECKS PASSED", "TITLE"), rows)
    more = f"\nand {len(works) - _LISTED:,} more. {_WHOLE}" if works[_LISTED:] else ""
    findings = [
        f"{'rehearsed' if each.rehearsed else 'unverified' if each.in_doubt else kind} {each.work_id}"
        + (f" ({', '.join(each.run_ids)})" if each.run_ids and not each.rehearsed else "")
        + f": {each.text}"
        for kind in ("invalidated", "rejected", "unfinished", "verified")
        for each in team.findings[kind]
        if owner in (None, each.owner)
    ]
    errors = [_error(each) for each in team.errors if owner in (None, each.owner)]
    return [
        _section("Missions", missions),
        listed + more if works else "",
        waits_text("Waiting", works),
        _section("Findings", findings),
        _section("Errors", errors),
    ]


def _section(title: str, lines: Sequence[str]) -> str:
    """A titled list. Each entry is one indented line, so that a model's text cannot pose as Callboard's."""
    more = [f"and {len(lines) - _LISTED:,} more. {_WHOLE}"] if lines[_LISTED:] else []
    body = "".join(f"\n  {one_line(line, 1000)}" for line in (*lines[:_LISTED], *more))
    return body and f"{one_line(title)}:{body}"


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _why(why: Why) -> str:
    answer = " (see `callboard questions`)" if why.question_id else ""
    return one_line(why.reason, 900) + answer


def _need(need: NeedView) -> str:
    wanted = "accepted" if need.requires == "verified-result" else "produced"
    state = "met" if need.met else f"not met, it is {label(need.status)}"
    return f"Needs {need.work_id} to be {wanted}, at version {need.version}: {state}"


def _error(error: ErrorGroup) -> str:
    whose = error.work_id or error.owner
    return f"{whose}: {error.title}, {count(error.count, 'time')}: {error.detail} {error.remedy}"


def _sender(by: str) -> str:
    return {RUNTIME: "Callboard", USER: "a person"}.get(by, by.replace(leaf_name(""), "the leaf of "))


def _tokens(spend: Spend) -> str:
    return "unknown" if spend.tokens is None else f"{spend.tokens:,}{'+' * bool(spend.unmeasured_requests)}"


def _cost(spend: Spend) -> str:
    if not spend.requests:
        return "no model request is recorded"
    return f"{count(spend.requests, 'request')}, tokens {_tokens(spend)}, estimate {estimate(spend)}"


def _receipt(receipt: WorkReported) -> str:
    files = ", ".join(f"{each.path} v{each.version}" for each in receipt.artifacts)
    left = f" Unresolved: {'; '.join(receipt.unresolved)}" if receipt.unresolved else ""
    return f"{files}. {receipt.summary}{left}"


def _verdict(verdict: WorkJudged) -> str:
    basis = f" on {', '.join(verdict.run_ids)}, scope {verdict.scope}" if verdict.scope else ""
    return f"{verdict.outcome} by {verdict.by}{basis}{f': {verdict.note}' if verdict.note else ''}"
