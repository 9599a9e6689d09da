"""One seed's story of teams that hand some of their works to workflows."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from msgspec import structs

from callboard.protocol import events
from callboard.protocol import messages as m
from callboard.protocol.run_state import TERMINAL, open_workflows
from callboard.protocol.teams.view import usage_view
from callboard.protocol.views.totals import open_question_count, spend_by_run

from ..history import check_family
from ..programs import SHAPES, WIDE
from ..scheduler import require
from ..team_world import FUNCTION, TeamWorld
from ..world import World, last_overrun
from .host import OwnedRunsHost

RUSHED_EVERY = 5
"""In one seed of so many, a team's runs have many requests in flight as they reach its limit."""


def _facts(streams, kind):
    return [record.fact for each in streams for record in each.records if isinstance(record.fact, kind)]


class OwnedRunsWorld(TeamWorld):
    host_kind = OwnedRunsHost

    def __init__(self, seed, trace=None):
        self.rushed = seed % RUSHED_EVERY == 3
        super().__init__(seed, trace)
        self.cramped = not self.rushed and self.rng.random() < 0.6
        """Whether its hosts have the smallest capacity that a team accepts."""
        self.span = self.rng.choice([4, 12, 30])
        self._limited = self.rushed or self.rng.random() < 0.5
        if self.rushed or self.rng.random() < 0.5:
            # Then little but the runs spends, so the limit is reached among their requests.
            self.raises = (3, 6) if self.rushed else (10, 20, 40)
            for roles in self._roles.values():
                roles |= {"lead": FUNCTION, "member": FUNCTION}

    def _add_team(self, temper):
        rng = self.rng
        catalog = tuple(
            f"owned {rng.randrange(10**7) * SHAPES + shape}" for shape in (WIDE * self.rushed, WIDE)
        )
        small = {"members": min(temper.members, 2), "works": min(temper.works, 3)}
        super()._add_team(replace(temper, catalog=catalog, **small))
        # The real launcher resumes a run only in a folder that exists. Nothing is written there.
        self._firsts[-1] = structs.replace(self._firsts[-1], workspace=str(Path(__file__).resolve().parent))

    def may_strike(self, host, owner):
        """Chance alone would seldom strike just as a run opens or starts a child."""
        if host.troubled and self.rng.random() < 0.12:
            host.scheduler.later(lambda _: self._strike(host, owner), None)

    def _strike(self, host, owner):
        if host.closing or not (team := host.runs.get(owner.team_id)):
            return
        work = team.stream.state.team.works[owner.work_id]
        match how := self.rng.choice(
            ["crash", "crash", "close", "drain", "pause", "pause", "stop", "order", "order"]
        ):
            case "pause":
                team.ask(m.Pause)
            case "stop":
                team.ask(m.Stop, "By hand.")
            case "order" if self.rng.random() < 0.5:
                team.ask(m.GiveOrder, m.Order("team_member_pause", {"name": work.owner}))
            case "order":
                self._disturbed.add(team.stream.launch.script_run_id)
                scope = self.rng.choice(["turn", "attempt", "work"])
                team.ask(m.GiveOrder, m.Order("team_interrupt", {"scope": scope, "work_id": work.id}))
            case _:
                self._befall(host, how)

    def _runs_of(self, teams):
        ids, streams = {team.run_id for team in teams}, self.store.streams.values()
        return [s for s in streams if s.launch and s.launch.owner and s.launch.owner.team_id in ids]

    def _use(self, family):
        """Counted from the events of each stream, and not from what the team has recorded of its runs."""
        if not family[0].launch.cast:
            return super()._use(family)
        streams = [*family, *self._runs_of(family)]
        used = sum(each.usage.total_tokens for each in _facts(streams, events.ModelResponded))
        used += sum(each.assumed.tokens for each in _facts(streams, events.RequestReleased))
        used += sum(map(_cut_off, streams))
        records = [record for each in streams for record in each.records]
        records.sort(key=lambda record: (record.time, isinstance(record.fact, events.RequestReleased)))
        return used, last_overrun(records)

    def _check(self, family):
        super()._check(family)
        if family[0].launch.cast:
            for team in family:
                self._check_ends(team)
                self._check_spend(team)
            self._check_reuse(family[-1].state.team)
        self._check_totals()

    def _check_ends(self, team):
        for run in self._runs_of([team]):
            over = team.state.status in TERMINAL or team.state.workflows[run.run_id].ended
            require(run.state.status in TERMINAL or not over, "runs-end-with-their-team", run.run_id)

    def _check_reuse(self, team):
        streams = self.store.streams
        for work in team.works.values() if team else ():
            runs = [streams[id] for id in work.run_ids if id in streams and streams[id].launch]
            for before, run in pairwise(runs):
                if before.launch.source == run.launch.source:
                    require(before.run_id in run.launch.ancestors, "paid-once", run.run_id)
                require(before.state.status in TERMINAL, "one-run-per-work", run.run_id)
            for run in runs:
                check_family([*map(streams.get, run.launch.ancestors), run])

    def _check_spend(self, team):
        state, runs = self.store.state(team.run_id), self._runs_of([team])
        requests, usage = len(_facts([team, *runs], events.ModelResponded)), usage_view(state, state.team)
        by_owner = sum(each.requests for each in usage.by_owner.values())
        require(usage.total.requests == by_owner == requests, "spend-counts-once", (usage, requests))
        for run in runs:
            work = usage.by_work.get(run.launch.owner.work_id)
            require(run.state.spend.requests <= (work.requests if work else 0), "spend-counts-once", work)

    def _check_totals(self):
        rows, streams = self.store.runs(), [each for each in self.store.streams.values() if each.launch]
        shown = sum(spend.requests for each in spend_by_run(rows).values() for spend in each.values())
        require(shown == len(_facts(streams, events.ModelResponded)), "spend-counts-once", shown)
        questions = sum(len(each.state.questions) for each in streams)
        require(open_question_count(rows) == questions, "questions-count-once", questions)

    def _meddle_without_host(self, stream, may_stop):
        for run in self._runs_of([stream]):
            if run.run_id in open_workflows(stream.state):
                World._meddle_without_host(self, run, may_stop)
        super()._meddle_without_host(stream, may_stop)


def _cut_off(stream):
    """The likely tokens of the requests that were in flight when a host was lost."""
    tokens, reserved = 0, {}
    for fact in (*(record.fact for record in stream.records), events.RunInterrupted("")):
        match fact:
            case events.RequestReserved(task_id):
                reserved[task_id] = fact.likely.tokens
            case events.ModelResponded(task_id) | events.RequestReleased(task_id):
                reserved.pop(task_id, None)
            case events.RunInterrupted() | events.RunRecovered():
                tokens, reserved = tokens + sum(reserved.values()), {}
    return tokens
