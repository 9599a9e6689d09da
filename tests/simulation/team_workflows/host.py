"""A host whose teams start runs: stand-ins for the Supervisor and the launcher, around the real port."""

from dataclasses import replace
from types import SimpleNamespace

from msgspec import structs

from callboard.actors.core.opening import Opening
from callboard.actors.teams.state import effects as te
from callboard.host.launch.team_workflows import TeamWorkflows
from callboard.host.scripts.loader import LoadedScript
from callboard.protocol import messages as m
from callboard.protocol.errors import BadInput
from callboard.protocol.run_state import open_questions, use_of_run
from callboard.protocol.scripts import Source
from callboard.protocol.settings import Capacity
from callboard.protocol.teams.situation import Situation

from ..child import Child
from ..host import Run
from ..players import BAD
from ..scheduler import require
from ..team_host import Team, TeamHost
from ..world import ROSTER

SMALLEST = Capacity(2, 0, 0, 1, 1, 1)
"""Two slots, which the leads share, and one leaf."""


class OwnedRunsHost(TeamHost):
    def __init__(self, world, troubled):
        super().__init__(world, troubled)
        self.failure_rate = min(self.failure_rate, 0.3 if troubled else 0.1)
        self.supervisor = self.scheduler.mailbox("supervisor", self._supervise)
        self.launcher = self.scheduler.mailbox("launcher", _Launcher(self).take)
        self.opened = set()
        """The runs that a team has asked for, and of whose ends it has not heard."""

    def _capacity(self):
        return SMALLEST if self.world.cramped else Capacity() if self.world.rushed else super()._capacity()

    def start(self, opening):
        launch = opening.launch
        require(launch.run_id not in self.runs, "one-actor-per-run", launch.run_id)
        if launch.cast and not self.troubled:
            options = structs.replace(launch.options, max_agents=1000)
            opening = replace(opening, launch=structs.replace(launch, options=options))
        if launch.cast and opening.replay:
            runs = self.store.open_workflows_of(opening.replay.state)
            opening = replace(opening, workflows=tuple(map(use_of_run, runs)))
        kind = OwningTeam if launch.cast else OwnedRun if launch.owner else Run
        self.runs[launch.run_id] = kind(self, opening)

    def _supervise(self, message):
        if isinstance(message, Opening):
            self.start(message)
        elif run := self.runs.get(message.run_id):
            run.tell(message.request)

    def check_at_rest(self):
        super().check_at_rest()
        live = {id for id, run in self.runs.items() if isinstance(run, OwnedRun)}
        require(live == self.opened, "every-run-reports-its-end", (live, self.opened))
        for team in (run for run in self.runs.values() if isinstance(run, OwningTeam)):
            self._check_view(team.stream.state)

    def _check_view(self, state):
        """What the team says of a work is true of the work's run."""
        runs = [self.runs[id].stream.state for id in state.workflows if id in self.runs]
        if runs and not state.active and all(run.status == "paused" for run in runs):
            require(self.store.brief(state.run_id).wait_reason, "every-wait-is-explained", state.run_id)
        now = Situation(state, state.team)
        for work in (work for work in state.team.works.values() if work.attempt and work.attempt.run_id):
            run, why = self.runs.get(work.attempt.run_id), now.work_wait(work)
            asked = run.stream.state.questions if run else {}
            going = bool(run) and run.stream.state.status == "running" and not asked
            if state.status == "running" and not state.ending:
                shown = now.work_status(work) == "in progress"
                require(going == shown == (why is None), "true-reason", (work.id, why, going))
            if run and not state.ending:
                known = {each.id for each in open_questions(state) if each.run_id == run.id}
                require(known == set(asked), "questions-reach-the-team", (known, asked))
                require(not (why and why.question_id) or why.question_id in asked, "true-reason", why)


class _Launcher(TeamWorkflows):
    """The real choice between starting, continuing, linking and stopping. A workflow's name is its text."""

    def __init__(self, host):
        self._host, self._reader, self._settings = host, host.store, host.settings
        self._runs = SimpleNamespace(start=host.supervisor, amend=self._amend)
        self._loader = SimpleNamespace(
            find=self._script, read_stored=lambda launch: self._script(launch.source.text)
        )

    def _script(self, name, *_, **__):
        return LoadedScript(Source(name, "owned.js", name, "wf"), "project", False, ())

    def _amend(self, run_id, change):
        require(run_id not in self._host.runs, "one-writer-per-run", run_id)
        self._reader.amend(run_id, change, self._host.world.tick())

    def _terms(self, launch):
        if self._host.troubled and self._host.rng.random() < 0.02:
            raise BadInput("NO_SUCH_SCRIPT", "It is gone.")

    def _prepare(self, launch, script, terms, memo, replay=None):
        return Opening(launch, ROSTER, (), memo, replay)

    def take(self, job):
        team, launch, order = job
        try:
            over = self._open(launch, order)
        except BadInput as error:
            require(error.code == "NO_SUCH_SCRIPT", "no-false-refusal", error.message)
            over = m.WorkflowOver(order.run_id, None, error.message)
        if over:
            team.tell(over)


class OwningTeam(Team):
    def _receive(self, message):
        if isinstance(message, m.WorkflowOver):
            self._host.opened.remove(message.run_id)
        super()._receive(message)

    def carry_out(self, effect):
        match effect:
            case m.Forward():
                self._host.supervisor(effect)
            case m.OpenWorkflow(run_id):
                require(run_id not in self._host.opened, "one-actor-per-run", run_id)
                require(run_id in self.stream.state.workflows, "recorded-before-it-starts", run_id)
                self._host.opened.add(run_id)
                self._host.world.may_strike(self._host, effect.owner)
                self._host.launcher((self, self._launch, effect))
            case _:
                super().carry_out(effect)

    def _perform(self, request):
        if isinstance(request.request, te.VetWorkflow):
            self.tell(m.IoDone(request.call))
        else:
            super()._perform(request)

    def _finish(self, snapshot):
        left = self._host.opened & set(self.stream.state.workflows)
        require(not left, "nothing-outlives-its-team", left)
        super()._finish(snapshot)


class OwnedRun(Run):
    awaits_resume = False

    def ask(self, kind, *arguments):
        """The host refuses to pause or resume it apart from its team."""
        if kind not in (m.Pause, m.Resume):
            super().ask(kind, *arguments)

    def carry_out(self, effect):
        if isinstance(effect, m.Forward):
            self._host.supervisor(effect)
        else:
            super().carry_out(effect)

    def _child(self, assignment):
        owner, turn = self._launch.owner, assignment.turn
        require(not self._host.runs[owner.team_id].pause_acknowledged, "pause-holds", turn.task_id)
        self._check_agents(self._host.runs[owner.team_id])
        require(turn.access.write_scopes == owner.write_scopes, "keeps-to-its-scopes", turn.access)
        self._host.world.may_strike(self._host, owner)
        return self._new_child(_OwnedChild, assignment)

    def _check_agents(self, team):
        state, streams = team.stream.state, self._host.store.streams
        runs = [streams[id].state for id in state.workflows if id in streams and streams[id].launch]
        agents = sum(bool(part.work_id) for part in state.team.parts.values())
        agents += sum(use_of_run(run).agents for run in runs)
        require(agents <= team.stream.launch.options.max_agents, "agent-limit", agents)

    def _finish(self, snapshot):
        super()._finish(snapshot)
        owner, world = self._launch.owner, self._host.world
        if snapshot.status == "completed":
            output = self._host.store.streams[owner.team_id].state.team.works[owner.work_id].spec.outputs[0]
            world.files[output] = BAD if world.rng.random() < 0.15 else world.token()
        self._host.supervisor(m.Forward(owner.team_id, m.WorkflowOver(self.id, snapshot)))


class _OwnedChild(Child):
    def check_slot(self):
        """Even while it is being stopped, nobody else may have its files."""
        super().check_slot()
        owner = self.stream.launch.owner
        lock = owner.team_id, f"work:{owner.work_id}"
        require(lock in self.host.slots.scopes.held, "work-needs-its-scopes", lock)
