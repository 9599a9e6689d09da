"""Formats a run's snapshot, its questions and a dry run as text."""

import os
from collections.abc import Sequence
from textwrap import indent
from typing import TYPE_CHECKING

from ...protocol.questions import Question
from ...protocol.tasks import CHECKOUT, NO_SPEND
from ...protocol.teams.view import TeamView
from ...protocol.values import as_text
from ...protocol.views import next_step as steps
from ...protocol.views.next_step import LIMIT_FLAGS
from ...protocol.views.review import review_of
from ...protocol.views.snapshot import Cost, Item, Snapshot
from ...storage.reader import Reader
from .batches import open_batches_text
from .cluster import site_lines
from .gate import gate_lines
from .review import review_text
from .team import changed_checks_lines, tally
from .team_workflows import owner_lines, workflow_lines
from .text import command_for, count, duration, estimate, one_line, pretty_json, short_id

if TYPE_CHECKING:
    from ...host.launch.dry_run import DryRun

REHEARSAL_LABEL = "REHEARSAL: placeholder answers, nothing spent"
_MANY_RESULTS = 20
_WITHHELD = {
    "read": "Permissions: read (--permissions write allows edits; --permissions shell or --allow, commands)",
    "write": "Permissions: write (--permissions shell or --allow allows commands)",
}
"""Models are not offered tools beyond their permissions, so no refusal would mention these flags."""


def status_of(run: Snapshot) -> str:
    return "partial" if run.outcome and run.outcome.status == "partial" else run.status


def tokens_of(cost: Cost) -> str:
    if cost.token_usage is None:
        return "unknown" if cost.model_requests else "-"
    return f"{cost.token_usage:,}{'+' if cost.unmeasured_requests else ''}"


def result_text(run: Snapshot) -> str:
    if review := review_of(run):
        return review_text(review)
    return run.result if isinstance(run.result, str) else pretty_json(run.result)


def next_step_text(run: Snapshot, program: str, host_flags: str = "") -> str | None:
    """The commands to run next. `program` is the `callboard` command line for the run's root.

    `host_flags` are those that `resume` needs again, since they are not stored with the run.
    """
    name = short_id(run.run_id)
    resume = f"reusing what is finished: {program} resume {name}{host_flags}"
    match run.next_step:
        case steps.ResumeWork() if run.paused_for == "cluster":
            return (
                f"To go on once the cluster is back, {resume}{'' if host_flags else ' --ray ADDRESS'}\n"
                f"To go on without it: {program} resume {name} --no-ray"
            )
        case steps.ResumeWork():
            return f"To go on, {resume}"
        case steps.RaiseLimit(limit):
            return f"To go on, {resume} {LIMIT_FLAGS[limit]} MORE"
        case steps.GrantPermissions(permissions):
            return (
                f"To go on, {resume}\nAdd --permissions {permissions} to allow the tools that were refused."
            )
        case steps.AwaitProvider():
            return f"To go on once the provider takes requests again, {resume}"
        case steps.AnswerQuestions():
            return f"See what it asks: {program} questions\nTo go on, {resume}"
        case steps.InstructTeam():
            return (
                f"See why: {program} team show {name}\n"
                f"Say what to do: {program} team instruct {name} TEXT\n"
                f"To go on, {resume}"
            )
        case steps.MergeChanges() | None:
            return None  # The summary names the worktrees, and how to merge them.


def summary(run: Snapshot, reader: Reader) -> str:
    counts, cost = run.process.counts, run.cost
    tasks = [
        f"{number:,} {word}"
        for word, number in (
            ("completed", counts.completed - counts.unverified),
            ("unverified", counts.unverified),
            ("failed", counts.failed),
            ("stopped", counts.cancelled),
            ("running", counts.running),
            ("in batches", counts.batched),
            ("never started" if run.outcome else "pending", counts.pending - counts.batched),
        )
        if number
    ]
    partly = "completed, but gave some work up," if run.team else "completed, but not every task did,"
    if run.team and run.team.gate and run.team.gate.status == "in-doubt":
        partly = "completed, but is unproven,"
    status = partly if status_of(run) == "partial" else run.status
    lines = [
        f"{one_line(run.workflow)} {status} after {duration(cost.wall_clock_duration_ms)} ({run.run_id})"
    ]
    if run.rehearsal:
        lines.append(REHEARSAL_LABEL)
    if run.team:
        lines += [f"Works: {tally(run.team)}", *changed_checks_lines(run.team), *gate_lines(run.team.gate)]
        lines += workflow_lines(run.team.works, reader)
    else:
        peak = f"{cost.peak_concurrency} at once at most"
        lines.append(f"Tasks: {', '.join(tasks)}; {peak}" if tasks else "Tasks: none")
    if repaired := tuple(item for item in run.process.items or () if item.repaired):
        lines.append(f"Format repaired in {count(len(repaired), 'task')}{_names(repaired, 10)}")
    lines += site_lines(run)
    lines += owner_lines(run, reader)
    if run.resumed_from_run_id:
        kept = "its plans and accepted work" if run.team else count(cost.cache_hits, "result")
        lines.append(f"Resumed from {short_id(run.resumed_from_run_id)}: {kept} reused")
    if by_name := sum(item.kept for item in run.process.items or ()):
        lines.append(f"Kept by --only, from an earlier prompt or model: {count(by_name, 'result')}")
    if run.forked_from_run_id:
        kept = count(cost.cache_hits, "result")
        where = f", before {one_line(run.forked_before, 60)}" if run.forked_before else ""
        lines.append(f"Forked from {short_id(run.forked_from_run_id)}{where}: {kept} reused")
    if cost.model_requests:
        unknown = f" ({cost.unmeasured_requests:,} reported no usage)" if cost.unmeasured_requests else ""
        lines.append(f"Tokens: {tokens_of(cost)} in {count(cost.model_requests, 'request')}{unknown}")
        spend = sum((cost.by_model or {}).values(), NO_SPEND)
        if spend.usage and spend.usage.web_searches:
            lines.append(f"Web searches by the provider: {spend.usage.web_searches:,}")
        if spend.estimate:
            batched = f" ({count(spend.batched_requests, 'request')} at batch prices)"
            lines.append(f"Estimated cost: {estimate(spend)}{batched if spend.batched_requests else ''}")
        if withheld := _WITHHELD.get(run.permissions):
            lines.append(withheld)
    lines += _beyond_own_spend(run)
    if run.wait_reason:
        lines.append(f"Waiting: {indent(run.wait_reason, '  ').lstrip()}")
    lines += open_batches_text(run, reader)
    lines += [f"Artifact {one_line(each.name)}: {each.path}" for each in run.artifacts or ()]
    if counts.completed >= _MANY_RESULTS and not run.team:
        command = f"{command_for(reader.root)} results {short_id(run.run_id)} --format csv"
        lines.append(f"Each task's result: {command}")
    lines += _worktree_advice(run, reader)
    lines += [f"Warning: {one_line(warning, 500)}" for warning in run.warnings or ()]
    if run.config_changes:
        lines.append("Read these changes, to files that configure agents or run by themselves:")
        lines += [
            f"  {one_line(each.path, 1000)}{' (in a worktree)' * each.in_worktree}"
            for each in run.config_changes
        ]
    lines += _given_up(run.team) if run.team else _lost_tasks(run)
    if run.error:
        lines.append(
            f"{'Reason' if run.status == 'stopped' else 'Error'}: {indent(run.error, '  ').lstrip()}"
        )
    if isinstance(run.next_step, steps.RaiseLimit):
        flag = LIMIT_FLAGS[run.next_step.limit]
        lines.append(f"A higher limit is needed: add {flag} MORE to `resume`, or the run reaches it again.")
    return "\n".join(lines)


def _beyond_own_spend(run: Snapshot) -> list[str]:
    """Lines on what counts against the run's limits besides the usage that was reported to it."""
    lines: list[str] = []
    if (total := run.cost.with_earlier_runs) and total.requests:
        tokens = "unknown tokens" if total.tokens is None else count(total.tokens, "token")
        price = f", estimated cost {estimate(total)}" if total.estimate else ""
        lines.append(f"Total with earlier runs: {tokens} in {count(total.requests, 'request')}{price}")
    if (lost := run.cost.unreported) and lost.requests:
        lines.append(f"Cut off, and perhaps paid for: up to {count(lost.requests, 'request')}")
    if lost and lost.assumed.tokens:
        price = f", cost {lost.assumed.cost:,.4f}" if lost.assumed.cost else ""
        lines.append(f"Also counted against its limits: {count(lost.assumed.tokens, 'token')}{price}")
    return lines


def _worktree_advice(run: Snapshot, reader: Reader) -> list[str]:
    """What to do with the worktrees that an ended run has left. `merge` goes by each one's last task."""
    if not run.outcome or not (reader.root / "worktrees").is_dir():
        return []
    if run.team:
        return _team_worktree_advice(run, run.team.worktree)
    last = {r.worktree.path: r for r in run.outcome.results or () if r.worktree}
    trees = dict.fromkeys(reader.state(run.run_id).check_places) | last
    left = [result for path, result in trees.items() if os.path.isdir(path)]
    ready = [one_line(r.name, 60) if r else "checks" for r in left if not r or r.succeeded]
    unfinished = [r for r in left if r and not r.succeeded]
    name, lines = short_id(run.run_id), list[str]()
    if ready:
        how = f"callboard diff {name}, then callboard merge {name}"
        lines.append(f"Changes wait in {count(len(ready), 'worktree')} ({', '.join(ready[:10])}): {how}")
    if unfinished:
        names, task = ", ".join(one_line(r.name, 60) for r in unfinished[:10]), unfinished[0].task_id
        lines.append(
            f"Tasks that did not complete left changes in {count(len(unfinished), 'worktree')} ({names})."
            f" To read one: callboard diff {name} {task}. To take it as it is: callboard merge {name} {task}"
        )
    return lines


def _team_worktree_advice(run: Snapshot, worktree: str | None) -> list[str]:
    name = short_id(run.run_id)
    if not (worktree and os.path.isdir(worktree)):
        return []
    if run.status == "completed":
        return [f"Changes wait in the team's worktree: callboard diff {name}, then callboard merge {name}"]
    return [
        f"The team left unfinished changes in its worktree. To read them: callboard diff {name}."
        f" To take them as they are: callboard merge {name} {CHECKOUT}"
    ]


def _given_up(team: TeamView) -> list[str]:
    lost = {
        "missions": [each.mission_id for each in team.missions if each.state == "cancelled"],
        "works": [each.work_id for each in team.works if each.state == "cancelled"],
    }
    return [f"Cancelled {kind}: {one_line(', '.join(ids), 1000)}" for kind, ids in lost.items() if ids]


def _lost_tasks(run: Snapshot) -> list[str]:
    """Lines that name every failed or stopped task, grouped by cause."""
    causes: dict[tuple[str, str], list[Item]] = {}
    for item in run.process.items or ():
        if item.kind == "agent" and item.status in ("failed", "cancelled"):
            causes.setdefault((item.status, item.error or ""), []).append(item)
    lines: list[str] = []
    for (status, message), items in causes.items():
        names = ", ".join(f"{one_line(item.title, 120)} ({item.id})" for item in items)
        lines.append(f"{'Failed' if status == 'failed' else 'Stopped'}: {names}")
        if message != run.error:
            lines.append(f"  {one_line(message, 500)}")
    return lines


def question_text(question: Question) -> str:
    """Show in full what is to be approved, indented so that it cannot pass for our own words."""
    lines = [f"{question.id} ({short_id(question.run_id)}): {indent(question.text, '  ').lstrip()}"]
    details: dict[str, object] = question.arguments or {}
    if question.source is not None:
        details = details | {"source": question.source}
    elif question.schema is not None:
        details = {"the answer's schema": question.schema}
    for name, value in details.items():
        lines += [f"  {one_line(name)}:", indent(as_text(value), "  | ", lambda _: True)]
    if question.deadline_text:
        lines.append(f"  {question.deadline_text}")
    return "\n".join(lines)


def dry_run_text(preview: "DryRun") -> str:
    how = {
        "continued": "would go on under its own id",
        "linked": "would go on as a new run, linked to it",
        "forked": "would be forked as a new run, and stay as it is",
        "complete": "is complete: nothing would run",
    }
    if preview.team:
        return (
            f"{preview.run_id} {how[preview.how]}.\n"
            f"Would keep {count(len(preview.reused), 'accepted work')}{_names(preview.reused)}\n"
            f"Still unfinished: {count(len(preview.first), 'work')}{_names(preview.first)}"
        )
    same = tuple(item for item in preview.reused if not item.kept)
    lines = [
        f"{preview.run_id} {how[preview.how]}.",
        f"Would reuse {count(len(same), 'result')}{_names(same)}",
    ]
    if kept := tuple(item for item in preview.reused if item.kept):
        lines.append(f"Would keep {count(len(kept), 'result')} of an earlier prompt or model{_names(kept)}")
    if batched := tuple(item for item in preview.first if item.detail == "batched"):
        lines.append(f"Would collect from open batches: {count(len(batched), 'task')}{_names(batched)}")
    first = tuple(item for item in preview.first if item.detail != "batched")
    lines.append(f"Would run first: {count(len(first), 'task')}{_names(first)}")
    lines += [f"Would ask: {one_line(question)}" for question in preview.questions]
    lines += [f"Would check: {one_line(check)}" for check in preview.checks]
    if only := preview.only:
        groups = {
            "Would run later": only.later,
            "Would run only if they use a changed answer": only.undecided,
            "Would leave for a later resume, as they have never run": only.waiting,
        }
        lines += [
            f"{title}: {count(len(names), 'task')}{_listed(names)}"
            for title, names in groups.items()
            if names
        ]
        lines.append("A task that uses a changed answer runs again too. The others keep their results.")
    elif preview.first or preview.questions or preview.checks:
        lines.append(
            "What comes after depends on those answers, and is reused where its prompt is unchanged."
        )
    lines += [f"Warning: {one_line(warning, 500)}" for warning in preview.warnings]
    if preview.error:
        lines.append(f"The script would fail: {preview.error}")
    return "\n".join(lines)


def _names(items: tuple[Item, ...], most: int = 40) -> str:
    return _listed([item.title for item in items], most)


def _listed(titles: Sequence[str], most: int = 40) -> str:
    names = [one_line(title, 60, keep_end=True) for title in titles[:most]]
    more = f" and {len(titles) - most:,} more" if len(titles) > most else ""
    return f": {', '.join(names)}{more}" if names else ""
