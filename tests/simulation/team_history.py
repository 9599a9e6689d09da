"""The checks of a team that can be made from its stream alone."""

import re
from collections import Counter, defaultdict

from msgspec.structs import replace

from callboard.actors.teams.tools.duplicates import overlapping
from callboard.protocol import events
from callboard.protocol.fold import apply, fold
from callboard.protocol.teams import events as f
from callboard.protocol.teams.gate import failures
from callboard.protocol.teams.plans import LEAD, leaf_name
from callboard.protocol.teams.waits import QUEUED, wait_of
from callboard.protocol.views.audit import audit

from .scheduler import require

_TOKEN = re.compile(r"#\d+#")


def check_team(stream, roles):
    for breach in audit(stream.run_id, stream.records):
        require(False, breach.invariant, breach)
    state, inherited = fold(stream.records[:1]), {}
    for record in stream.records[1:]:
        _check_fact(state, record.fact, stream.launch)
        _check_slip(state.team, record.fact, roles)
        if not state.tasks and isinstance(record.fact, f.InboxRead):
            inherited[record.fact.reader] = record.fact.cursor
        apply(state, record)
    # The checks run again on a finished team's last files, and may then fail it.
    overturned = state.team and state.team.summary is not None and failures(state.team.gate.at_finish)
    require(not (overturned and state.status == "completed"), "gate-holds", overturned)
    meant = state.status != "failed" or overturned or state.error.endswith("It broke.")
    require(meant, "no-false-failure", state.error)
    if state.team:
        _check_messages(stream, roles, inherited)


def _check_fact(state, fact, launch):
    team = state.team
    match fact:
        case f.AttemptReserved():
            work = team.works[fact.work_id]
            intended = work.authorized and (work.intent.id, work.revision) == (
                fact.intent_id,
                fact.plan_revision,
            )
            require(intended, "no-attempt-without-intent", fact)
            require(work.stage != "accepted", "accepted-is-never-redone", fact)
            require(work.stage == "ready" and wait_of(team, work) is QUEUED, "only-ready-work-starts", fact)
            mission = team.missions[work.mission_id]
            leaves = sum(bool(team.works[id].attempt) for id in mission.works)
            require(leaves < (mission.order.budget.max_concurrent_leaves or 99), "mission-budget", fact)
            kept = tuple(path for each in team.works.values() if each.attempt for path in each.spec.claims)
            require(not overlapping(work.spec.claims, kept), "open-attempts-share-no-scope", fact)
        case events.AgentStarted():
            leaves = sum(bool(part.work_id) for part in team.parts.values())
            require(leaves <= launch.options.max_agents, "agent-limit", fact.task_id)
        case f.TeamFinished():
            require(all(work.settled for work in team.works.values()), "no-false-success", fact)
            passed = tuple(each.argv for each in team.gate.at_finish if each.status == "completed")
            require(passed == launch.options.checks, "gate-holds", passed)
            require(not passed or state.active <= {team.members[LEAD].task_id}, "gate-runs-alone", fact)
        case f.TurnStarted() if state.tasks or not launch.ancestors:
            require(len(team.gate.at_start) == len(launch.options.checks), "gate-runs-first", fact)
        case f.TeamStalled():
            readers = [m for m in team.members.values() if m.available and team.unread(m.name)]
            runs = [
                a
                for work in team.works.values()
                if (a := work.attempt) and a.run_id and a.state == "executing"
            ]
            require(not (readers or runs or state.active), "true-reason", fact)
        case events.RunPaused(limit="maxAgents"):
            works = team.works.values()
            wanted = any(
                wait_of(team, work) is QUEUED or (work.attempt and work.attempt.run_id) for work in works
            )
            require(wanted, "true-reason", fact)


def _check_slip(team, fact, roles):
    match fact:
        case f.PlanSubmitted():
            for spec in (each for each in fact.deliverables if each.work_id in team.works):
                work = team.works[spec.work_id]
                begun = work.attempt or work.stage in ("awaiting_verification", "accepted", "rejected")
                corrected = spec != work.spec == replace(spec, checks=work.spec.checks)
                require(work.id in fact.kept or not (begun and corrected), "corrections-keep-work", fact)
        case f.AttemptWaiting(reminded=True):
            require(not team.works[fact.work_id].attempt.reminded, "reminded-once", fact)
        case f.AttemptClosed(code="NO_RECEIPT"):
            reminded = team.works[fact.work_id].attempt.reminded
            require(reminded == (roles["leaf"].kind == "model"), "reminded-once", fact)
        case f.MessagePosted(subject=f.REMINDER):
            require(fact.to not in team.reminded, "reminded-once", fact)


def _check_messages(stream, roles, inherited):
    """A message is in its reader's stored conversation once if the cursor has passed it, and else not."""
    team, stored = stream.state.team, defaultdict(Counter)
    for task_id, entries in stream.lines.items():
        part = team.parts[task_id]
        text = b"".join(bytes(entry.message) for entry in entries).decode()
        stored[leaf_name(part.work_id) if part.work_id else part.member].update(_TOKEN.findall(text))
    for reader, inbox in team.inboxes.items():
        if (work := team.works.get(reader.removeprefix(leaf_name("")))) and work.run_ids:
            continue  # A message only wakes a workflow.
        role = "lead" if reader == LEAD else "member" if reader in team.members else "leaf"
        for at, letter in enumerate(inbox.letters if roles[role].kind == "model" else ()):
            if at >= inherited.get(reader, 0) and letter.subject is None:
                for token in _TOKEN.findall(letter.text):
                    times = stored[reader][token]
                    require(times == (at < inbox.cursor), "each-message-once", (reader, token, times))
