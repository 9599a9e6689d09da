"""What a team's works and members are doing, as people are told it.

`waits` knows only the team's own records. This adds what the run knows: whether it is paused, stopped or
without a host, which children are at work, and which approvals are open.
"""

import shlex
from collections import Counter

from msgspec.structs import replace

from ..events import PauseCause, ToolRefused
from ..operator_views import Why
from ..questions import Question
from ..run_state import TERMINAL, RunState
from ..values import clip
from .plans import CHECK_TOOL, leaf_name
from .state import Member, Mission, TeamState, Work
from .waits import QUEUED, member_wait, out_of_attempts, owner_holds, state_word, unmet_needs, wait_of

_PAUSES: dict[PauseCause | None, str] = {
    None: "it is paused",
    "budget": "it is paused at a limit",
    "quota": "it is paused, out of quota",
    "outage": "it is paused by an outage",
    "stalled": "it is paused, as it stalled",
    "cluster": "it is paused, as its cluster is gone",
}
_ENDS = {"interrupted": "it was interrupted", "stopped": "it was stopped", "failed": "it failed"}
_ROUTINE = ("capacity", "leaves", "members", "idle")
"""A member's waits that say nothing while the whole team is held."""
_REVIVED = ("OWNER_UNAVAILABLE", "stopped", "failed")
"""The waits for a stopped or failed member. To resume a team that has ended resumes those too."""


def denied_checks(state: RunState) -> list[ToolRefused]:
    return [each for each in state.refusals if each.tool == CHECK_TOOL]


def check_commands(work: Work) -> list[str]:
    """Its declared checks, as a refusal quotes them."""
    return [clip(shlex.join(each.words), 500) for each in work.spec.checks]


class Situation:
    """A reading of one state. Make a new one after the state changes."""

    def __init__(self, state: RunState, team: TeamState) -> None:
        self._state = state
        self._team = team
        self._finished = state.status in ("completed", "denied")
        self._questions = {each.task_id: each for each in reversed(state.questions.values())}
        self._leaves = Counter(work.mission_id for work in team.works.values() if work.attempt)
        self._denied = {each.detail: each for each in denied_checks(state)}
        self._hold = self._team_hold()

    def _team_hold(self) -> Why | None:
        """What the team as a whole waits for."""
        state = self._state
        if state.status == "paused":
            cause = _PAUSES[state.pause and state.pause.cause]
            return Why("WORK_PAUSED_BY_USER", f"the team to be resumed ({cause})")
        if state.status in _ENDS:
            return Why("TEAM_INTERRUPTED", f"the team to be resumed ({_ENDS[state.status]})")
        if state.ending:
            return Why("TEAM_INTERRUPTED", "the team to end")
        if self._team.waits_for:
            return Why("TEAM_WAITING", self._team.waits_for)
        return _approval(self._questions.get(None))

    def _at_work(self, task_id: str | None) -> bool:
        going = self._state.status in ("running", "paused")
        return going and task_id in self._state.active and task_id not in self._questions

    def _question_of_run(self, work: Work) -> Question | None:
        run_id = work.attempt and work.attempt.run_id
        return next(iter(self._state.workflow_questions.get(run_id or "", ())), None)

    def _in_progress(self, work: Work) -> bool:
        if work.attempt and work.attempt.run_id:
            held = self._hold or self._team.members[work.owner].paused or self._question_of_run(work)
            return work.attempt.state == "executing" and not held
        if work.attempt:
            return work.attempt.state == "executing" and self._at_work(work.task_id)
        return work.stage == "self_running" and self.in_turn(self._team.members[work.owner])

    def in_turn(self, member: Member) -> bool:
        return member.in_turn and self._at_work(member.task_id)

    def _idle_word(self) -> str:
        status = self._state.status
        return {"running": "waiting", "completed": "done", "failed": "stopped"}.get(status, status)

    def work_status(self, work: Work) -> str:
        word = "unverified" if work.in_doubt else state_word(self._team, work)
        if word == "queued" and self._state.status in _ENDS:
            return self._idle_word() if work.attempts else "not started"
        return self._idle_word() if word == "in progress" and not self._in_progress(work) else word

    def mission_status(self, mission: Mission) -> str:
        works = [self._team.works[id] for id in mission.works]
        if mission.cancelled is not None:
            return "cancelled"
        if not (mission.unplanned or mission.unsettled):
            accepted = sum(work.verified for work in works)
            return "cancelled" if not accepted else "completed" if accepted == len(works) else "partial"
        if any(map(self._in_progress, works)):
            return "in progress"
        if self._hold or owner_holds(self._team.members[mission.order.member]):
            return self._idle_word()
        if mission.unplanned:
            return "assigned"
        return "in progress" if any(work.attempts or work.receipt for work in works) else "planned"

    def member_status(self, member: Member) -> str:
        if member.paused and self._state.status not in TERMINAL:
            return "paused"
        if self.in_turn(member):
            return "in a turn"
        return self._idle_word() if member.available else member.phase

    def can_continue(self, work: Work) -> bool:
        """Whether it is held, and would go on if a person continued it."""
        if self._state.ending or self._state.status in TERMINAL:
            return False
        if work.attempt:
            return work.attempt.state == "waiting" and not self._team.unread(leaf_name(work.id))
        allowed = work.authorized or work.spec.execution == "self"
        return work.stage == "rejected" and allowed and not out_of_attempts(self._team, work)

    def work_wait(self, work: Work) -> Why | None:
        if self._finished or work.settled:
            return None
        why = wait_of(self._team, work)
        if why is None and self._in_progress(work):
            return None
        if why is None and work.attempt and work.attempt.run_id:
            why = owner_holds(self._team.members[work.owner])
        if why and why.code in ("DEPENDENCY_UNMET", "EVIDENCE_STALE") and not work.stale:
            why = unmet_needs(self._team, work, self.work_status)
        elif why and why.code == "AWAITING_VERIFICATION":
            why = self._approval_of(work) or replace(why, reason=why.reason + self._denial(work))
        elif why is None or why is QUEUED:
            why = self._approval_of(work) or why
        if self._hold:
            return self._after(self._hold, None if why is QUEUED else why)
        most = self._team.missions[work.mission_id].order.budget.max_concurrent_leaves
        if why is QUEUED and most and self._leaves[work.mission_id] >= most and not work.attempt:
            return Why("MISSION_BUDGET_FULL", f"one of its mission's {most} leaves")
        return why or QUEUED

    def _approval_of(self, work: Work) -> Why | None:
        """The open question of its leaf or workflow, or of its owner while that does or checks the work."""
        if asked := self._question_of_run(work):
            return _approval(asked, of_workflow=True)
        owner = self._questions.get(self._team.members[work.owner].task_id or "")
        if work.stage == "awaiting_verification":
            checks = owner and owner.tool == CHECK_TOOL and owner.arguments.get("work_id") == work.id
            return _approval(owner) if checks else None
        return _approval(owner if work.stage == "self_running" else self._questions.get(work.task_id or ""))

    def _denial(self, work: Work) -> str:
        """A remark on a check that was denied, and has never run."""
        if not self._denied:
            return ""
        ran = {clip(shlex.join(self._team.runs[id].evidence.argv), 500) for id in work.runs}
        denied = [each for each in check_commands(work) if each in self._denied and each not in ran]
        if not denied:
            return ""
        cause = (
            " by a rule of the project" if self._denied[denied[0]].rule else ", and needs permission to run"
        )
        return f"; its check `{denied[0]}` was denied{cause}"

    def member_wait(self, member: Member) -> Why | None:
        if self._finished or (self.in_turn(member) and not member.paused):
            return None
        why = member_wait(self._team, member)
        if member.task_id and (asked := _approval(self._questions.get(member.task_id))):
            why = replace(asked, code="approval")
        elif why and why.code in ("leaves", "dependency", "verification"):
            why = self._wait_of_works(member, why)
        if hold := self._hold:
            code = {"paused": "pause", "running": "team"}.get(self._state.status, self._state.status)
            why = self._after(replace(hold, code=code), None if why and why.code in _ROUTINE else why)
            works = map(self._team.works.__getitem__, member.open_works)
            if any(work.attempt and self._in_progress(work) for work in works):
                return replace(why, reason=f"{why.reason}; it keeps its slot until its running leaves end")
        return why or Why("capacity", "a slot")

    def _wait_of_works(self, member: Member, usual: Why) -> Why:
        """An approval that one of its leaves waits for comes before any need of another work."""
        works = [self._team.works[id] for id in member.open_works]
        for work in works:
            if why := self._approval_of(work):
                return replace(why, code="approval", reason=f"{why.reason} for '{work.id}'")
        for work in works if usual.code == "dependency" else ():
            if why := unmet_needs(self._team, work, self.work_status, named=True):
                return replace(usual, reason=why.reason)
        for work in works if usual.code == "verification" else ():
            if work.stage == "awaiting_verification" and (denial := self._denial(work)):
                return replace(usual, reason=f"a turn in which to verify '{work.id}'{denial}")
        return usual

    def _after(self, hold: Why, own: Why | None) -> Why:
        """The team's wait is told first. A wait that will outlast it keeps its own code."""
        if own is None:
            return hold
        if self._state.status in TERMINAL and own.code in _REVIVED:
            return replace(own, reason=hold.reason)
        resumed = " and be resumed" if self._state.ending and self._state.status == "running" else ""
        return replace(own, reason=f"{hold.reason}{resumed}, then {own.reason}")


def _approval(question: Question | None, of_workflow: bool = False) -> Why | None:
    if question is None:
        return None
    if question.kind == "ask":
        return Why("APPROVAL_PENDING", "a person to answer a question", question_id=question.id)
    calls = {None: "the team", CHECK_TOOL: "a check", "shell": "a command"}
    what = "a workflow" if question.kind == "run" and of_workflow else calls.get(question.tool, "a tool call")
    return Why("APPROVAL_PENDING", f"a person to approve {what}", question_id=question.id)
