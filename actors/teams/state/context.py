"""`TeamContext`: records a team's events, and tracks the works and members that need rescheduling."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from msgspec.structs import replace

from ....protocol.base import Json
from ....protocol.errors import Refusal, suggest
from ....protocol.settings import Settings
from ....protocol.tasks import WorktreePath
from ....protocol.teams import events as f
from ....protocol.teams.plans import LEAD, RUNTIME, USER, leaf_name
from ....protocol.teams.state import Member, Mission, Work
from ....protocol.turns import Role
from ....protocol.values import clip
from ...core.outbox import Outbox

Result: TypeAlias = dict[str, Json]

_LEAF = leaf_name("")


class Refused(Refusal):
    """A refused team tool call. `hint` tells the caller what to do next."""

    def __init__(self, code: str, message: str, hint: str, **more: Json) -> None:
        super().__init__(code, message)
        self.result: Result = {"ok": False, "code": code, "message": message, "hint": hint, **more}


@dataclass(frozen=True, slots=True)
class Caller:
    """The identity of a tool's caller. The runtime supplies it, never the model."""

    role: Role | Literal["user"]
    member: str = ""
    """For a leaf, its owner."""
    work_id: str | None = None
    attempt_id: str | None = None
    epoch: int = 0

    @property
    def name(self) -> str:
        return leaf_name(self.work_id) if self.work_id else self.member or USER


class TeamContext:
    def __init__(
        self, out: Outbox, settings: Settings, workspace: str = "", place: WorktreePath | None = None
    ) -> None:
        assert out.state.team
        self.out = out
        self.team = out.state.team
        self.settings = settings
        self.workspace = workspace
        self.place = place
        """An isolated team's worktree."""
        self.worktree: str | None = None
        """The workspace's folder in that, once it is open."""
        self.signature: tuple[str, str | None] = RUNTIME, None
        """The caller and tool of the current call, stamped on the events that it records."""
        self.request_key: str | None = None
        """The idempotency key of the current call, stamped likewise."""
        self.changed_works: dict[str, None] = {}
        self.changed_members: dict[str, None] = {}

    @property
    def roots(self) -> tuple[str, ...]:
        """The workspace's paths. A model sees a worktree at the project's, and other agents at its own."""
        return (self.worktree, self.workspace) if self.worktree else (self.workspace,)

    def record(self, fact: f.TeamEventData) -> None:
        by, call = self.signature
        self.out.record(replace(fact, by=by, call=call, request_key=self.request_key) if call else fact)
        match fact:
            case f.MessagePosted(to):
                self.look_at(to)
            case f.PlanSubmitted():
                for spec in fact.deliverables:
                    self._look_at_work(spec.work_id)
            case f.MemberChanged():
                self.look_at(fact.member)
                self.changed_works |= self.team.members[fact.member].open_works
            case f.MemberCreated() | f.TurnEnded():
                self.look_at(fact.member)
            case _:
                if isinstance(fact, f.WorkFact):
                    self._look_at_work(fact.work_id)

    def tell(
        self, to: str, topic: f.Topic, text: str, subject: str | None = None, shown: str | None = None
    ) -> None:
        """Post a message from the runtime, not from the current caller."""
        self.out.record(f.MessagePosted(to, topic, text, subject, shown))
        self.look_at(to)

    def look_at(self, name: str) -> None:
        """Mark a member or a leaf, by name, for the scheduler to reconsider."""
        if name.startswith(_LEAF):
            self.changed_works[name.removeprefix(_LEAF)] = None
        else:
            self.changed_members[name] = None

    def look_at_all(self) -> None:
        self.changed_works |= dict.fromkeys(self.team.works)
        self.changed_members |= dict.fromkeys(self.team.members)

    def _look_at_work(self, work_id: str) -> None:
        self.changed_works[work_id] = None
        self.changed_works |= self.team.works[work_id].dependants

    def member(self, name: str) -> Member:
        if member := self.team.members.get(name):
            return member
        roster = list(self.team.members)
        raise Refused(
            "UNKNOWN_MEMBER",
            f"The team has no member '{clip(name, 80)}'.{suggest(name, roster)} It has: {', '.join(roster)}.",
            "Use one of those names.",
            roster=roster,
        )

    def mission(self, mission_id: str, caller: Caller) -> Mission:
        missions = self.team.missions
        own = self.team.members[caller.member].missions if caller.role == "member" else list(missions)
        if (mission := missions.get(mission_id)) is None:
            none = (
                "Ask the lead for one with team_message." if caller.role == "member" else "None is assigned."
            )
            known = f"Use one of: {', '.join(own[-20:])}." if own else none
            raise Refused("UNKNOWN_MISSION", f"There is no mission '{clip(mission_id, 80)}'.", known)
        _refuse_another(caller, mission.order.member, f"The mission '{mission.id}'")
        return mission

    def work(self, work_id: str, caller: Caller) -> Work:
        """A work that the caller may act on: its own, or any for the lead and the user."""
        if (work := self.team.works.get(work_id)) is None:
            own = self.team.members[caller.member].works if caller.role == "member" else [*self.team.works]
            own = [caller.work_id] if caller.work_id else own
            raise Refused(
                "UNKNOWN_WORK",
                f"There is no work '{clip(work_id, 80)}'.{suggest(work_id, list(self.team.works)[-200:])}",
                "`callboard team show` lists the works."
                if caller.role == "user"
                else f"Use one of: {', '.join(own[-20:])}{', or another in team_snapshot' * (len(own) > 20)}."
                if own
                else "No work is planned yet. A member plans it with team_plan_submit.",
            )
        if caller.work_id not in (None, work_id):
            raise Refused("DELEGATION_SCOPE", f"Your work is '{caller.work_id}'.", "Leave work_id out.")
        _refuse_another(caller, work.owner, f"The work '{work.id}'")
        return work


def _refuse_another(caller: Caller, owner: str, what: str) -> None:
    if caller.member not in ("", LEAD, owner):
        raise Refused("DELEGATION_SCOPE", f"{what} belongs to {owner}.", f"Ask {owner} with team_message.")
