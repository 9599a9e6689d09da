"""What a team's agents do in one turn. Each yields tool calls, or one of the deeds below, and gets results.

A tidy team always does what the team's state calls for. A sloppy one also fails, forgets and goes silent.
"""

from dataclasses import dataclass

from callboard.actors.teams.state.next_steps import mission_is_spent
from callboard.protocol.teams.plans import LEAD
from callboard.protocol.teams.waits import blocked, out_of_attempts

WORK, NEED_APPROVAL, GO_SILENT, BREAK = "work", "need approval", "go silent", "break"
BAD = "bad"


@dataclass(frozen=True)
class Temper:
    members: int
    works: int
    sharing: float
    sloppiness: float
    """0 for a tidy team."""
    scopes: tuple[str, ...] = ("shared", "shared/a", "shared/b", "shared/a/deep", "other")
    deafness: float = 0
    catalog: tuple[str, ...] = ()
    """The workflows that its members hand works to."""


class Player:
    def __init__(self, world, stream, name):
        self._world, self._rng, self._name = world, world.rng, name
        self._folder = stream.launch.script_run_id
        self._team, self._temper = stream.state.team, world.tempers[self._folder]

    def _slips(self, times=1):
        return self._rng.random() < self._temper.sloppiness * times

    def _chance(self, chance):
        return self._rng.random() < chance

    def play(self, role):
        if self._slips(0.5):
            yield BREAK
        if self._chance(0.1):
            yield NEED_APPROVAL
        if role != "leaf" and self._chance(0.15):
            yield "team_member_inbox", {}
        if not self._slips():
            yield from {"lead": self._lead, "member": self._member, "leaf": self._leaf}[role]()

    def _lead(self):
        team = self._team
        for name in (f"m{number}" for number in range(self._temper.members)):
            if name not in team.members:
                yield "team_member_create", {"name": name, "description": "Any."}
            if name not in team.missions:
                budget = self._rng.choice([{}, {}, {"max_concurrent_leaves": 2}, {"max_attempts": 4}])
                order = {"member": name, "mission_id": name, "title": "Any", "goal": "Any.", "budget": budget}
                yield "team_mission_assign", order
        for mission in list(team.missions.values()):
            if mission.unplanned or mission.unsettled:
                if not team.members[mission.id].available:
                    yield "team_mission_cancel", {"mission_id": mission.id, "reason": "Its member is gone."}
                elif team.stall:
                    yield "team_message", {"target": mission.id, "text": self._world.token()}
        if self._slips():
            yield "team_interrupt", {"scope": self._rng.choice(["members", "turn"])}
        if not team.unsettled:
            yield "team_member_inbox", {"limit": 50}
            while (yield "team_finish", {"summary": "Done."}).get("code") == "GATE_FAILED":
                if self._slips():
                    break

    def _member(self):
        team, mission = self._team, self._team.missions.get(self._name)
        while mission and mission.unplanned:
            ids = [f"{self._name}-{number}" for number in range(self._rng.randint(1, self._temper.works))]
            known = [id for id, work in team.works.items() if work.stage != "cancelled"]
            yield self._plan([self._deliverable(id, [*known, *ids[:at]]) for at, id in enumerate(ids)])
        if self._chance(0.05):
            yield "team_message", {"target": LEAD, "text": self._world.token()}
        if (own := team.members[self._name].works) and self._chance(0.1):
            # At whatever stage the work is. It is given only the check, and keeps its other fields.
            check = {"check_id": self._world.token().strip("#"), "command": "test", "acceptance_indexes": [0]}
            yield self._plan([{"work_id": self._rng.choice(own), "checks": [check]}])
        for id in list(team.members[self._name].open_works):
            if not self._slips():
                yield from self._tend(team.works[id])

    def _plan(self, deliverables):
        revision = self._team.missions[self._name].plan_revision
        plan = {"mission_id": self._name, "expected_plan_revision": revision, "deliverables": deliverables}
        return "team_plan_submit", plan

    def _deliverable(self, id, earlier):
        rng = self._rng
        needs = [rng.choice(earlier)] if earlier and self._chance(0.3) else []
        requires = rng.choice(["published-interface", "verified-result"])
        return {
            "work_id": id,
            "title": id,
            "deliverable": "Any.",
            "outputs": [f"{self._folder}/{id}"],
            "acceptance": ["It is good."],
            "checks": [{"check_id": "good", "command": "test", "acceptance_indexes": [0]}],
            "execution": "self" if self._chance(0.1) else "delegate",
            "write_scopes": [rng.choice(self._temper.scopes)] if self._chance(self._temper.sharing) else [],
            "dependencies": [{"work_id": each, "version": 1, "requires": requires} for each in needs],
            "priority": rng.randrange(3),
            "max_attempts": rng.choice([2, 6]),
        } | self._workflow()

    def _workflow(self):
        if self._temper.catalog and self._chance(0.6):
            return {"execution": "workflow", "workflow": self._rng.choice(self._temper.catalog)}
        return {}

    def _tend(self, work):
        team, it = self._team, {"work_id": work.id}
        if work.attempt and work.attempt.state == "waiting" and not self._chance(self._temper.deafness):
            yield "team_work_continue", it | {"message": self._world.token()}
        while not (work.settled or work.attempt):
            spent = work.stage in ("ready", "rejected") and out_of_attempts(team, work)
            why = spent or blocked(team, work)
            lost = any(team.works[need.work_id].stage == "cancelled" for need in work.spec.dependencies)
            hopeless = why and "a new plan" in why.reason and mission_is_spent(team, work.mission_id)
            lost = lost or hopeless or team.missions[self._name].cancelled
            if lost or (why and "a new mission" in why.reason):
                yield "team_interrupt", it | {"scope": "work"}
            elif why and "a new plan" in why.reason:
                yield self._plan([self._deliverable(work.id, [])])
            elif work.stage == "awaiting_verification" or work.stale:
                run = yield "team_exec_check", it | {"command": "test"}
                good = {"outcome": "accepted", "run_ids": [run.get("run_id")]}
                yield (
                    "team_work_verify",
                    it | (good if run["ok"] else {"outcome": "rejected", "note": "Bad."}),
                )
            elif work.spec.execution != "self" and not work.authorized:
                yield "team_dispatch_authorize", {"plan_revision": work.revision, "work_ids": [work.id]}
            elif work.stage == "rejected":
                yield "team_work_continue", it | {"message": self._world.token()}
            elif work.stage == "self_running" and not why:
                yield "team_work_report", it | self._produce(work)
            else:
                break
        if self._chance(0.05):
            yield "team_subagent_start", it
        if self._slips(0.3):
            yield "team_plan_cancel", {"work_ids": [work.id], "reason": "No."}

    def _produce(self, work):
        path = work.spec.outputs[0]
        self._world.files[path] = BAD if self._chance(0.15) else self._world.token()
        return {"outcome": "produced", "artifacts": [{"path": path}]}

    def _leaf(self):
        yield WORK
        if self._slips(0.5):
            yield GO_SILENT
        if self._chance(0.1):
            yield "team_ask_owner", {"report": self._world.token()}
        if self._chance(0.15) or self._chance(self._temper.deafness / 2):
            yield "team_ask_owner", {"question": self._world.token()}
        elif self._chance(0.1):
            yield "team_work_report", {"outcome": "failed", "code": self._rng.choice("AB")}
        else:
            yield "team_work_report", self._produce(self._team.works[self._name])
