"""One seed's story of teams, which share their hosts and slots with workflows."""

from msgspec.structs import replace

from callboard.actors.core.opening import Opening
from callboard.actors.routing.route import Roster
from callboard.actors.teams.state.effects import LeasesDue
from callboard.actors.teams.tools.registry import obey
from callboard.host.launch.teams import ROLES, goal_source, inheritance, plan_team_resume
from callboard.protocol import events
from callboard.protocol import messages as m
from callboard.protocol.launch import Cast
from callboard.protocol.settings import Settings
from callboard.protocol.tasks import Setup
from callboard.protocol.teams.events import REMINDER, TeamStalled

from .players import BAD, Temper
from .scheduler import require
from .team_history import check_team
from .team_host import TeamHost
from .world import World

_ROSTER = Roster(("function",), {})
_MODEL, FUNCTION = Setup("model", model="test:model"), Setup("function", "function")
_GOAL = goal_source("Any.")
CROWDED_EVERY = 40
"""One seed in so many has a team of 48 members."""
CONTENDED_EVERY = 8
"""In one seed of so many, teams want the same few files, and leave their leaves' questions unanswered."""
GATED_EVERY = 5
"""In one seed of so many, teams have the user's checks, and sloppy ones a worktree too."""
BUSY_EVERY = 40
"""In one seed of so many, members have enough leaves to starve each other."""


class TeamWorld(World):
    host_kind = TeamHost
    raises = (0, 100, 400)
    """By how many tokens a troubled host may raise the limit."""

    def __init__(self, seed, trace=None):
        super().__init__(seed, trace)
        rng, crowded = self.rng, seed % CROWDED_EVERY == 0
        self.span = 60 if crowded else rng.choice([2, 6, 12])
        self.files, self.tempers, self._roles = {}, {}, {}
        self._tokens, self._gated = 0, seed % GATED_EVERY == 2
        self._disturbed = set()
        """The teams whose agents a person has interrupted, so that a stall is no fault of the runtime."""
        del self._firsts[rng.choice([0, 1, 1]) :]
        sharing = rng.choice([0, 0.3, 0.9])
        for number in range(rng.choice([1, 2, 2, 3])):
            if seed % CONTENDED_EVERY == 1:
                self._add_team(Temper(1, 7, 1, 0.2, scopes=("a", "b"), deafness=0.9))
                continue
            if seed % BUSY_EVERY == 20:
                self._add_team(Temper(2, 30, 0, 0))
                continue
            members = 48 if crowded and not number else rng.choice([1, 1, 2, 3, 5])
            works = 2 if members == 48 else rng.choice([2, 3, 7, 20 if members == 1 else 2])
            self._add_team(Temper(members, works, sharing, rng.choice([0, 0, 0.05, 0.2])))
        rng.shuffle(self._firsts)

    def _add_team(self, temper):
        launch, rng = self._new_launch(), self.rng
        agents = rng.choice([1000, 3]) if temper.sloppiness else 1000
        options = replace(launch.options, max_members=48, max_agents=agents)
        if self._gated:
            options = replace(options, checks=(("unit",), ("lint",)), isolated=bool(temper.sloppiness))
        self._firsts.append(
            replace(launch, source=_GOAL.source, origin="team", workspace="/w", options=options, cast=Cast())
        )
        self.tempers[launch.run_id] = temper
        self._roles[launch.run_id] = {role: rng.choice([_MODEL, FUNCTION]) for role in ROLES}

    def token(self):
        """Words that no other message has."""
        self._tokens += 1
        return f"#{self._tokens}#"

    def _take_up(self, host, first):
        if not first.cast:
            return super()._take_up(host, first)
        self._limit += self.rng.choice(self.raises) if host.troubled else 10**6
        family, replay, inherited, lift = self._family(first), None, (), True
        launch = family[-1].launch if family else first
        if self._limited:
            launch = replace(launch, options=replace(launch.options, max_tokens=self._limit))
        if family:
            plan = plan_team_resume(self.store, Settings(), launch, _GOAL)
            if plan.how == "complete":
                return None
            launch, replay = plan.launch, plan.replay
            lift = bool(family[-1].row.paused_for) or self.rng.random() < 0.7
            if plan.how == "linked":
                launch = replace(launch, run_id=self._new_id())
                self.store.amend(family[-1].run_id, m.Supersede(launch.run_id), self.tick())
                inherited = inheritance(self.store, launch)
        roles = self._roles[first.run_id]
        return host.start(
            Opening(launch, _ROSTER, replay=replay, lift_pause=lift, roles=roles, inherited=inherited)
        )

    def _check(self, family):
        first = family[0]
        if not first.launch.cast:
            return super()._check(family)
        for stream in family:
            check_team(stream, self._roles[first.run_id])
            if not (self.tempers[first.run_id].sloppiness or first.run_id in self._disturbed):
                facts = [record.fact for record in stream.records]
                stalls = [
                    e for e in facts if isinstance(e, TeamStalled) or getattr(e, "subject", "") == REMINDER
                ]
                require(not stalls, "tidy-teams-never-stall", (stream.run_id, stalls))
        return None

    def _check_the_end(self):
        for first in self._firsts:
            last = self._family(first)[-1]
            state = last.state
            if not first.cast:
                require(last.row.outcome, "progress", f"{first.run_id} never ended")
            elif self.tempers[first.run_id].sloppiness or first.run_id in self._disturbed:
                require(last.row.outcome or state.pause.cause, "progress", f"{first.run_id} never ended")
            else:
                denied = any(isinstance(r.fact, events.RunStopped) and r.fact.denied for r in last.records)
                require(
                    state.status == "completed" or denied, "tidy-teams-complete", (last.run_id, state.pause)
                )

    def _meddle(self, run):
        state = run.stream.state
        if len(run.unanswered) > 3:
            return
        if not (state and state.team):
            super()._meddle(run)
        elif not run.troubled or self.rng.random() < 0.6:
            pass
        elif self.rng.random() < 0.6:
            super()._meddle(run)
        elif self.files and self.rng.random() < 0.2:
            self.files[self.rng.choice(list(self.files))] = self.rng.choice([BAD, self.token()])
        else:
            run.ask(m.GiveOrder, self._order(run.stream))

    def _order(self, stream):
        rng, team = self.rng, stream.state.team
        name, work = rng.choice(list(team.members)), rng.choice(list(team.works) or ["none"])
        harmless = [
            ("team_message", {"target": name, "text": self.token()}),
            ("team_work_continue", {"work_id": work, "message": self.token()}),
            ("team_member_pause", {"name": name}),
            ("team_member_resume", {"name": name}),
        ]
        if int(stream.launch.script_run_id.removeprefix("run-")) % 2 or rng.random() < 0.4:
            return m.Order(*rng.choice(harmless))
        self._disturbed.add(stream.launch.script_run_id)
        drastic = [
            *(("team_interrupt", {"scope": scope, "work_id": work}) for scope in ("turn", "attempt", "work")),
            ("team_interrupt", {"scope": "turn", "member": name}),
            ("team_interrupt", {"scope": rng.choice(["members", "members", "members", "team"])}),
            ("team_member_stop", {"name": name}),
            ("team_mission_cancel", {"mission_id": name, "reason": "By hand."}),
        ]
        return m.Order(*rng.choice(drastic))

    def _unblock(self, host):
        if self.rng.random() < 0.3 and self._let_leases_run_out(host):
            return True
        teams = [run for run in host.runs.values() if run.stream.state.team]
        asking = [run for run in teams if run.stream.state.questions]
        if asking and host.troubled and self.rng.random() < 0.3:
            # Orders must also strike a child that has given up its slot to wait for a person.
            run = self.rng.choice(asking)
            run.ask(m.GiveOrder, self._order(run.stream))
            return True
        if super()._unblock(host):
            return True
        for run in teams:
            for member in run.stream.state.team.members.values():
                if member.paused:
                    run.ask(m.GiveOrder, m.Order("team_member_resume", {"name": member.name}))
                    return True
        return self._let_leases_run_out(host)

    def _let_leases_run_out(self, host):
        if not (host.alarms and any(getattr(run, "has_a_silent_leaf", False) for run in host.runs.values())):
            return False
        host.alarms.sort(key=lambda alarm: alarm[0])
        due, team = host.alarms.pop(0)
        self._now = max(self._now, due)
        team.tell(LeasesDue())
        return True

    def _may_go_on(self, host):
        return self._let_leases_run_out(host) if host.closing else self._unblock(host)

    def _meddle_without_host(self, stream, may_stop):
        if may_stop and stream.state.team and self.rng.random() < 0.3:
            order, now = self._order(stream), self.tick()
            self.store.write_without_actor(stream.run_id, lambda state: obey(state, order, now)[1], now)
        super()._meddle_without_host(stream, may_stop)
