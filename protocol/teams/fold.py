"""The fold that computes a team's state from its events."""

from typing import assert_never

from msgspec.structs import replace

from . import events as f
from .gate import GateState, failures
from .plans import RUNTIME, USER, Deliverable
from .state import (
    Attempt,
    Change,
    FailedTurns,
    Failure,
    Inbox,
    Intent,
    Member,
    Mission,
    Part,
    TeamState,
    Work,
)

HOST_LOST = ("CHILD_LOST", "PARENT_AGENT_UNAVAILABLE", "TEAM_ENDED")
"""An attempt closed with one of these codes was not at fault, so it does not count against the budget."""


def apply_to_team(team: TeamState, fact: f.TeamEventData, time: int) -> None:
    match fact:
        case f.MessagePosted():
            team.inboxes.setdefault(fact.to, Inbox()).letters.append(fact)
            if fact.by == USER:
                start_afresh(team)
            elif (fact.topic, fact.subject) == ("notice", f.REMINDER) and fact.by == RUNTIME:
                team.reminded.add(fact.to)
        case f.InboxRead():
            team.inboxes[fact.reader].cursor = fact.cursor
        case f.TeamDefined():
            team.goal = fact.goal
        case f.TeamStalled():
            team.stall = fact.reason
        case f.TeamWaiting():
            team.waits_for = fact.reason
        case f.GateSet() | f.GateRan() | f.TestsChanged():
            _change_gate(team.gate, fact)
        case f.TeamFinished():
            team.summary = fact.summary
        case f.MissionAssigned():
            team.missions[fact.mission_id] = mission = Mission(fact)
            team.members[fact.member].missions.append(mission.id)
            _log(team, mission, fact, time)
        case f.MissionCancelled():
            team.missions[fact.mission_id].cancelled = fact.reason
            _log(team, team.missions[fact.mission_id], fact, time)
        case f.PlanSubmitted():
            _plan(team, fact, time)
        case f.MemberCreated() | f.MemberChanged() | f.TurnStarted() | f.TurnEnded():
            _change_member(team, fact, time)
        case _:
            work = team.works[fact.work_id]
            _count(team, work, -1)
            _change_work(team, work, fact, time)
            _count(team, work, 1)
            change = _log(team, work, fact, time)
            if isinstance(fact, f.WorkReported | f.WorkJudged) and fact.outcome in ("produced", "accepted"):
                team.progress, team.stall = change, None
                team.reminded.clear()
                # A member's own receipts and those of a replanned work could repeat for ever, so they do not
                # reset the idle count.
                if fact.outcome == "accepted" or len(work.attempts) == 1:
                    team.idle_turns = 0


def start_afresh(team: TeamState) -> None:
    """Reset stall detection, after progress or a message from the user."""
    team.stall, team.idle_turns = None, 0


def _log(team: TeamState, record: Member | Mission | Work, fact: f.TeamEventData, time: int) -> Change:
    change = Change(
        time,
        str(fact.__struct_config__.tag),
        fact.by,
        fact.call,
        record.revision if isinstance(record, Work) else getattr(fact, "plan_revision", None),
        record.id if isinstance(record, Work) else None,
        getattr(fact, "attempt_id", None),
    )
    record.log.append(change)
    team.log.append(change)
    return change


def _count(team: TeamState, work: Work, by: int) -> None:
    team.stages[work.stage] += by
    team.in_doubt += by * work.in_doubt
    if not work.settled:
        team.unsettled += by
        team.missions[work.mission_id].unsettled += by
    if by > 0:
        open_works = team.members[work.owner].open_works
        if work.settled:
            open_works.pop(work.id, None)
        else:
            open_works[work.id] = None


def _change_gate(gate: GateState, fact: f.GateFact) -> None:
    match fact:
        case f.GateSet():
            gate.checks, gate.at_finish = fact.checks, ()
        case f.GateRan() if fact.stage == "start":
            gate.at_start, gate.test_hashes = fact.evidence, fact.test_hashes or {}
        case f.GateRan():
            gate.at_finish = fact.evidence
            gate.tries += 1
            gate.refusals += bool(failures(fact.evidence))
        case f.TestsChanged():
            gate.changed_tests = fact.files
        case _:
            assert_never(fact)


def _change_member(team: TeamState, fact: f.MemberFact, time: int) -> None:
    if isinstance(fact, f.MemberCreated):
        team.members[fact.member] = Member(fact.member, fact.description, fact.write_scopes)
    member = team.members[fact.member]
    match fact:
        case f.MemberCreated():
            _log(team, member, fact, time)
        case f.MemberChanged():
            member.phase, member.paused, member.reason = fact.phase, fact.paused, fact.reason
            member.failures = 0
            _log(team, member, fact, time)
        case f.TurnStarted():
            member.task_id, member.in_turn = fact.task_id, True
            member.turns += 1
            team.idle_turns += 1
            team.parts[fact.task_id] = Part(member.name)
            if member.phase == "provisioning":
                member.phase = "active"
        case f.TurnEnded():
            member.in_turn, member.last_text = False, fact.text or member.last_text
            member.failures = member.failures + 1 if fact.error else 0
            if fact.call:
                team.reminded.add(member.name)
            if fact.error:
                failed = team.failed_turns.setdefault((member.name, fact.error), FailedTurns(time, time))
                failed.last_at, failed.count = time, failed.count + 1
        case _:
            assert_never(fact)


def _plan(team: TeamState, fact: f.PlanSubmitted, time: int) -> None:
    mission = team.missions[fact.mission_id]
    mission.plan_revision = fact.plan_revision
    mission.plans.append((time, tuple(spec.work_id for spec in fact.deliverables)))
    _log(team, mission, fact, time)
    for spec in fact.deliverables:
        _log(team, _list_work(team, mission, spec, spec.work_id in fact.kept), fact, time)
    for spec in fact.deliverables:
        for dependency in spec.dependencies:
            team.works[dependency.work_id].dependants[spec.work_id] = None


def _list_work(team: TeamState, mission: Mission, spec: Deliverable, kept: bool) -> Work:
    if work := team.works.get(spec.work_id):
        _count(team, work, -1)
        del team.missions[work.mission_id].works[work.id]
        for dependency in work.spec.dependencies:
            team.works[dependency.work_id].dependants.pop(work.id, None)
    else:
        work = team.works[spec.work_id] = Work(spec, mission.order.member, mission.id, len(team.works))
        team.members[work.owner].works.append(work.id)
    work.spec, work.mission_id, work.revision = spec, mission.id, mission.plan_revision
    work.tries, work.repeated, work.last_code = int(work.attempt is not None), False, None
    if not kept:
        work.stage = "self_running" if spec.execution == "self" else "planned"
        work.intent = work.task_id = work.receipt = work.cancelled_for = None
        work.stale = ()
    work.sent_back = False
    mission.works[work.id] = None
    _count(team, work, 1)
    return work


def _change_work(team: TeamState, work: Work, fact: f.WorkFact, time: int) -> None:
    match fact:
        case f.WorkAuthorized():
            work.intent = Intent(fact.intent_id)
            team.intents += 1
            if work.stage == "planned":
                work.stage = "ready"
        case f.IntentWithdrawn():
            assert work.intent
            work.intent.state = "cancelled"
        case f.ChecksChanged():
            work.check_changes.append(fact)
            if work.stage in ("accepted", "rejected"):
                work.stage, work.stale = "awaiting_verification", ()
        case f.WorkBriefed():
            work.spec = replace(work.spec, brief=fact.brief)
        case f.WorkContinued():
            work.stage = "self_running" if work.spec.execution == "self" else "ready"
            work.sent_back = True
        case f.WorkRunStarted():
            assert work.attempt
            work.attempt.run_id = fact.run_id
            work.run_ids.append(fact.run_id)
        case f.WorkCancelled():
            work.stage, work.cancelled_for, work.task_id, work.stale = "cancelled", fact.reason, None, ()
            if work.intent and work.intent.state == "authorized":
                work.intent.state = "cancelled"
        case f.AttemptReserved() | f.AttemptWaiting() | f.AttemptResumed() | f.AttemptClosed():
            _change_attempt(team, work, fact, time)
        case f.WorkReported():
            if work.attempt:
                work.attempt.receipt = fact
            else:
                work.tries += 1
            if fact.outcome == "produced":
                work.stage, work.receipt = "awaiting_verification", fact
        case f.LateResult():
            work.late.append(fact)
        case f.CheckRan(run=run):
            team.runs[run.evidence.id] = run
            work.runs.append(run.evidence.id)
        case f.WorkJudged():
            work.stage, work.stale = fact.outcome, ()
            work.verdicts.append(fact)
            if fact.outcome == "accepted":
                work.task_id = None
                cited = (run.evidence for id in fact.run_ids if (run := team.runs.get(id)))
                work.doubt = next((each.doubt for each in cited if each.doubt), None)
        case f.EvidenceStale():
            work.stale = fact.paths
        case f.FailureNoted():
            failure = team.failures.pop(fact.fingerprint, None) or Failure(fact, time, time)
            failure.last, failure.last_at, failure.count = fact, time, failure.count + 1
            team.failures[fact.fingerprint] = failure
        case f.RepeatForced():
            team.failures[fact.fingerprint].forced += 1
        case f.FileCopied():
            pass
        case _:
            assert_never(fact)


def _change_attempt(
    team: TeamState,
    work: Work,
    fact: f.AttemptReserved | f.AttemptWaiting | f.AttemptResumed | f.AttemptClosed,
    time: int,
) -> None:
    mission = team.missions[work.mission_id]
    if isinstance(fact, f.AttemptReserved):
        assert work.intent
        work.attempt = Attempt(fact, time, fact.lease_epoch)
        work.attempts.append(work.attempt)
        work.stage, work.epoch, work.task_id = "executing", fact.lease_epoch, fact.task_id or None
        work.intent.state = "consumed"
        work.tries += 1
        mission.attempts += 1
        team.attempts += 1
        if fact.task_id:
            team.parts[fact.task_id] = Part(work.owner, work.id)
        return
    attempt = work.attempt
    assert attempt
    match fact:
        case f.AttemptWaiting():
            attempt.state, attempt.detail = "waiting", fact.reason
            attempt.reminded |= fact.reminded
        case f.AttemptResumed():
            attempt.state, attempt.detail = "executing", None
            attempt.epoch = work.epoch = fact.lease_epoch
        case f.AttemptClosed():
            attempt.state, attempt.code, attempt.detail = fact.outcome, fact.code, fact.detail
            attempt.ended_at, work.attempt = time, None
            if fact.outcome != "produced":
                work.stage, work.task_id = "ready", None
            if fact.code in HOST_LOST:
                work.tries -= 1
                mission.attempts -= 1
            elif fact.outcome != "cancelled":
                work.repeated = fact.outcome == "failed" and fact.code == work.last_code
                work.last_code = fact.code
