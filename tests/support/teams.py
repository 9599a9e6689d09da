"""A team of puppets: each turn of a function agent stays open, and the test makes its tool calls."""

import threading
import time

import msgspec
import pytest

from callboard import BadInput

from .agents import PATIENCE
from .runs import make_repository


def until(condition):
    """Wait for what no event announces."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never came to pass."
        time.sleep(0.005)
    return value


def check_of(id):
    return {"command": "grep", "argv": ["-q", "good", f"{id}.txt"]}


def deliverable(id, **more):
    """It makes `<id>.txt`, and passes its check if that holds the word `good`."""
    checks = [{"check_id": "grep", "acceptance_indexes": [0], **check_of(id)}]
    plain = {"work_id": id, "title": id, "deliverable": f"Write {id}.txt", "outputs": [f"{id}.txt"]}
    return plain | {"acceptance": ["It is good"], "checks": checks} | more


def needs(id, requires="verified-result", version=1):
    return [{"work_id": id, "version": version, "requires": requires}]


def slots(count, **more):
    return {"host_activation_limit": count + 5, **more}


class Turn:
    def __init__(self, task):
        self.task = task
        self.over = threading.Event()
        self.error = None
        self.stubborn = False
        """It stays when it is cancelled."""

    @property
    def open(self):
        return not (self.over.is_set() or self.task.cancelled.is_set())


class Stage:
    """The agent of every role."""

    def __init__(self):
        self.turns = []

    def __call__(self, task):
        self.turns.append(turn := Turn(task))
        while not turn.over.wait(0.03) and (turn.stubborn or not task.cancelled.is_set()):
            pass
        if turn.error:
            raise turn.error


class Puppet:
    """A lead, a member, or a work's leaf. `team[name].work_verify(...)` calls `team_work_verify`."""

    def __init__(self, team, name):
        self.team, self.name = team, name

    @property
    def turns(self):
        ours = (self.team.run.id, self.name)
        return [turn for turn in list(self.team.stage.turns) if (turn.task.run_id, turn.task.name) == ours]

    @property
    def turn(self):
        return until(lambda: next((turn for turn in self.turns if turn.open), None))

    @property
    def prompt(self):
        return self.turn.task.prompt

    def end(self, error=None):
        turn = self.turn
        turn.error = error
        turn.over.set()

    def call(self, tool, /, **arguments):
        turn = self.turn
        result = turn.task.call_tool(f"team_{tool}", **arguments)
        if result.get("turn_over"):
            turn.over.set()
        return result

    def __getattr__(self, tool):
        def succeed(**arguments):
            result = self.call(tool, **arguments)
            assert result["ok"], result
            return result

        return succeed

    def refused(self, code, tool, /, **arguments):
        """Assert that the call is refused with this code and some advice, and changes nothing."""
        assert self.turn
        before = self.team.recorded()
        result = self.call(tool, **arguments)
        assert (result["ok"], result.get("code")) == (False, code), result
        assert result["message"]
        assert result["hint"]
        assert self.team.recorded() == before
        return result

    def news(self):
        return self.member_inbox(limit=50)["messages"]

    def planning(self, *works):
        revision = next(m.plan_revision for m in self.team.view.missions if m.mission_id == self.name)
        works = [deliverable(each) if isinstance(each, str) else each for each in works]
        return {"mission_id": self.name, "expected_plan_revision": revision, "deliverables": works}

    def plan(self, *works):
        return self.plan_submit(**self.planning(*works))

    def refused_plan(self, code, *works):
        return self.refused(code, "plan_submit", **self.planning(*works))

    def delegate(self, *works):
        plan = self.plan(*works)
        return self.dispatch_authorize(plan_revision=plan["plan_revision"], work_ids=plan["work_ids"])

    def check(self, id, **more):
        return self.call("exec_check", work_id=id, **check_of(id), **more)

    def accept(self, id):
        return self.work_verify(work_id=id, outcome="accepted", run_ids=[self.check(id)["run_id"]])

    def produce(self, id=None, text="good", version=1, **more):
        id = id or self.name
        (self.turn.task.workspace / f"{id}.txt").write_text(text)
        artifacts = [{"path": f"{id}.txt", "version": version}]
        return self.work_report(work_id=id, outcome="produced", artifacts=artifacts, **more)


class Team:
    def __init__(self, runtime, stage, run):
        self.runtime, self.stage, self.run = runtime, stage, run
        self.lead = self["lead"]

    @classmethod
    def start(cls, host, **settings):
        """`host` is the fixture."""
        stage = Stage()
        runtime = host({"puppet": stage}, **{"default_agent": "puppet", "permissions": "shell", **settings})
        return cls(runtime, stage, runtime.start_team("Make good files."))

    @classmethod
    def finished_in_doubt(cls, host, folder, **settings):
        """Its one work and the user's check passed unconfined, beside a script that names the checkout."""
        make_repository(folder, {"leak.sh": f"cat {folder}/a.txt"})
        terms = {"checks": ["grep -q good a.txt"], "isolated": True, "commands": {"sandbox": "off"}}
        team = cls.start(host, grace_seconds=0.05, **terms, **settings)
        team.hire().delegate("a")
        team["a"].produce(text="good")
        team["ann"].accept("a")
        team.lead.finish(summary="Done.")
        team.run.wait(PATIENCE)
        return team

    def another(self, **options):
        return Team(self.runtime, self.stage, self.runtime.start_team("Make more files.", **options))

    def resumed(self, **limits):
        self.run = self.runtime.resume(self.run.id, **limits)

    def __getitem__(self, name):
        return Puppet(self, name)

    def hire(self, name="ann", write_scopes=None, **mission):
        """A member in its first turn, with a mission whose id is its name."""
        self.lead.member_create(name=name, description="Makes files", write_scopes=write_scopes)
        self.lead.mission_assign(member=name, title="Files", goal="Make them", mission_id=name, **mission)
        assert self[name].turn
        return self[name]

    @property
    def view(self):
        return self.run.snapshot().team

    def work(self, id):
        return next(work for work in self.view.works if work.work_id == id)

    def member(self, name):
        return next(member for member in self.view.members if member.name == name)

    def states(self):
        return {work.work_id: work.state for work in self.view.works}

    def running(self, count):
        """Wait for this many leaves, and give their works."""

        def names():
            turns = [t for t in list(self.stage.turns) if t.open and t.task.run_id == self.run.id]
            return {turn.task.name for turn in turns if turn.task.role == "leaf"}

        until(lambda: len(names()) >= count)
        found = names()
        assert len(found) == count, found
        return found

    def recorded(self):
        view = self.view
        members = [(each.name, each.phase, each.paused, each.inbox) for each in view.members]
        works = [msgspec.structs.replace(work, wait=None) for work in view.works]
        errors = [each for each in view.errors if each.code != "CHECK_DENIED"]
        return view.goal, view.summary, members, view.missions, works, errors

    def order_refused(self, code, control, *arguments, **more):
        before = self.recorded()
        with pytest.raises(BadInput) as refusal:
            getattr(self.run, control)(*arguments, **more)
        assert refusal.value.code == code
        assert self.recorded() == before
        return str(refusal.value)
