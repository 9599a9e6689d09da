"""One seed's story: some runs, the hosts that come and go, and an operator who interferes."""

import random
from itertools import count
from types import SimpleNamespace

from msgspec.structs import replace

from callboard.actors.core.ledger import used_by
from callboard.actors.core.opening import Opening
from callboard.actors.routing.route import Roster
from callboard.host.launch.resume import plan_resume
from callboard.host.scripts.loader import LoadedScript
from callboard.protocol import messages as m
from callboard.protocol.control import ResumeRun, Terms
from callboard.protocol.events import RequestReleased, RequestReserved, RunEnding
from callboard.protocol.launch import Launch, options_of
from callboard.protocol.scripts import Source
from callboard.protocol.settings import Settings

from .history import check_family
from .host import Crash, Host
from .programs import RACING_ASKS, SHAPES, TAINT, WIDE
from .scheduler import require
from .store import Store

ROSTER = Roster(("function",), {})
_OPTIONS = options_of(Settings(model="test:model", allow=("make",)))
_MOST_STEPS = 300_000


def _found(text, _=None):
    return LoadedScript(Source("random", "random.js", text, "wf"), "inline", False, ())


_KIT = SimpleNamespace(find=_found, read_stored=lambda launch: _found(launch.source.text))


def _is_ending(run):
    return run.stream.state and run.stream.state.ending


def _has_answer_but_no_slot(run):
    return run.stream.unused_verdicts


def _holds_a_message_back(run):
    """A message sent after the answer waits for a possible follow-up, and so for a check's approval."""
    children = (run._children.get(each.task_id) for each in run.unanswered if isinstance(each, m.Send))
    return any(child and child.awaits_check_approval for child in children)


def last_overrun(records):
    """Only a broken request counts for more than it says is likely, and only the last may pass the limit."""
    overrun = 0
    for fact in (record.fact for record in records):
        if isinstance(fact, RequestReserved):
            overrun, likely = 0, fact.likely.tokens
        elif isinstance(fact, RequestReleased) and fact.assumed.tokens:
            overrun = max(overrun, fact.assumed.tokens - likely)
    return overrun


class World:
    host_kind = Host
    span = 1
    """Stretches the time before a host meets its fate."""

    def __init__(self, seed, trace=None):
        self.rng = random.Random(seed)
        self.trace = trace
        self.store = Store()
        self._now = 1_000
        self._numbers = count(1)
        self._shape = seed % SHAPES
        self._limit, self._limited = 10, self._shape == WIDE or self.rng.random() < 0.3
        self._firsts = [self._new_launch() for _ in range(self.rng.choice([1, 1, 1, 2, 3]))]

    def tick(self):
        self._now += self.rng.randrange(3)
        return self._now

    def _new_id(self):
        return f"run-{next(self._numbers)}"

    def _new_launch(self):
        by = self.rng.choice([None, "person", "person", "approver"])
        source = _found(str(self.rng.randrange(10**7) * SHAPES + self._shape)).source
        needs_approval = bool(by) and self.rng.random() < 0.15
        # With nobody to ask, a task with a check that needs approval would be refused.
        options = replace(_OPTIONS, permissions="write" if by else "shell")
        return Launch(
            self._new_id(), source, "inline", ".", options, needs_approval=needs_approval, approvals_by=by
        )

    def _family(self, first):
        streams = (stream for stream in self.store.streams.values() if stream.launch)
        return [stream for stream in streams if stream.launch.script_run_id == first.run_id]

    def play(self):
        """The last host is left in peace, so every run must come to an end."""
        for hosts_left in reversed(range(5 if self._shape == RACING_ASKS else self.rng.randint(2, 5))):
            host = self.host_kind(self, troubled=hosts_left > 0)
            if self.trace:
                self.trace(f"--- a host with {host.slots.limit} slots")
            try:
                for first in self._firsts:
                    self._take_up(host, first)
                self._live(host)
            except Crash:
                if self.trace:
                    self.trace("--- crash")
            for first in self._firsts:
                if family := self._family(first):
                    self._check(family)
                    used, overrun = self._use(family)
                    most = (family[-1].launch.options.max_tokens or 0) + overrun
                    require(not self._limited or used <= most, "limit-holds", (used, most))
                    self._meddle_without_host(family[-1], may_stop=hosts_left > 0)
        self._check_the_end()

    def _use(self, family):
        """The tokens that count against the limit, and how many of them may lie past it."""
        used = sum(used_by(stream.state, "USD").tokens for stream in family)
        return used, last_overrun(record for stream in family for record in stream.records)

    def _check_the_end(self):
        for first in self._firsts:
            require(self._family(first)[-1].row.outcome, "progress", f"{first.run_id} never ended")

    def _check(self, family):
        check_family(family)

    def _take_up(self, host, first):
        """As the launcher does."""
        rng = self.rng
        # A limit only rises, as it cannot hold against what has been used already.
        self._limit += rng.choice([0, 7, 30]) if host.troubled else 10**6
        limits = {"max_tokens": self._limit} if self._limited else {}
        if not (family := self._family(first)):
            host.start(Opening(replace(first, options=replace(first.options, **limits)), ROSTER))
            return
        last = family[-1]
        edit = f"{last.launch.source.text} {rng.randrange(5)}" if rng.random() < 0.12 else None
        tasks = list(last.state.tasks.values())
        redo = (getattr(rng.choice(tasks), rng.choice(["id", "name"])),) if tasks else ()
        request = ResumeRun(
            Terms(limits), last.run_id, script=edit, stored=not edit, redo=redo if rng.random() < 0.12 else ()
        )
        plan = plan_resume(self.store, _KIT, Settings(), request)
        launch = plan.launch
        if plan.how == "linked":
            launch = replace(launch, run_id=self._new_id())
            self.store.amend(last.run_id, m.Supersede(launch.run_id), self.tick())
        if plan.how != "complete":
            if self.trace:
                self.trace(f"--- {launch.run_id} is {plan.how}: {request}")
            lift = bool(last.row.paused_for) or rng.random() < 0.7
            host.start(Opening(launch, ROSTER, (), plan.memo, plan.replay, lift_pause=lift))

    def _live(self, host):
        rng, troubled = self.rng, host.troubled
        fate = rng.choice(["crash", "crash", "crash", "close", "drain", "stop", None]) if troubled else None
        if fate == "crash" and rng.random() < 0.7:
            host.commits_left, fate = rng.randrange(1, 80 * self.span) / 2, None
        if self._shape == RACING_ASKS and troubled:
            # Answers must come while no host is there, and a failure must then bring on a linked run.
            host.failure_rate = 0.3
            if not self.store.runs():
                fate, host.commits_left = None, 3
        fated_step, meddling = rng.randrange(200 * self.span), rng.choice([0, 0.02, 0.08])
        # Chance alone would seldom strike in the short while that a run is ending, or a child is unseated.
        moment = rng.choice([None, None, _is_ending, _has_answer_but_no_slot])
        if fate and moment is _is_ending:
            host.failure_rate, fate = 0.3, rng.choice([fate, "drain"])
        for step in range(_MOST_STEPS):
            if fate and (any(map(moment, host.runs.values())) if moment else step == fated_step):
                self._befall(host, fate)
                fate = None
            if host.scheduler.busy:
                host.scheduler.step()
                if host.runs and rng.random() < meddling:
                    self._meddle(rng.choice(list(host.runs.values())))
                continue
            if not any(map(_holds_a_message_back, host.runs.values())):
                host.check_at_rest()
            if not host.runs:
                return
            require(self._may_go_on(host), "progress", f"{list(host.runs)} hang")
        require(False, "progress", "the host never comes to rest")

    def _may_go_on(self, host):
        return not host.closing and self._unblock(host)

    def _befall(self, host, fate):
        for run in host.runs.values():
            if fate in ("close", "drain"):
                host.closing = True
                run.tell(m.Drain("Handing over.") if fate == "drain" else m.Interrupt("Closing."))
                if fate == "drain" and self.rng.random() < 0.3:
                    host.scheduler.later(run.tell, m.Interrupt("Closing."), speeds=[0.05])
            elif fate == "stop" and self.rng.random() < 0.7:
                run.ask(m.Stop, "By hand.")
        if fate == "crash" or self.rng.random() < 0.3:
            host.commits_left = self.rng.randrange(1, 8) / 2

    def _meddle(self, run):
        rng, state = self.rng, run.stream.state
        match rng.choice(["pause", "resume", "resume", "describe", "send", "answer", "answer", "answer"]):
            case "pause":
                run.ask(m.Pause)
            case "resume":
                run.ask(m.Resume)
            case "describe":
                run.ask(m.Describe, rng.random() < 0.5)
            case "send" if state and state.tasks:
                run.ask(m.Send, rng.choice(list(state.tasks)[-3:]), f"note {self.tick()}")
            case "answer" if state and state.questions:
                run.ask(m.GiveAnswer, *self._answer(state))

    def _unblock(self, host):
        """Do one thing that a run waits for. Gives False if there is none."""
        runs = [r for r in host.runs.values() if r.stream.state.questions or r.awaits_resume]
        if not runs:
            return False
        run = self.rng.choice(runs)
        state = run.stream.state
        require(not any(each.deadline for each in state.questions.values()), "deadlines-hold", state.run_id)
        if state.questions and (state.status != "paused" or self.rng.random() < 0.5):
            run.ask(m.GiveAnswer, *self._answer(state))
        else:
            run.ask(m.Resume)
        return True

    def _answer(self, state):
        question = self.rng.choice(list(state.questions.values()))
        if question.kind == "ask":
            return question.id, f"{state.run_id}/{question.id}" + TAINT * (TAINT in question.text)
        return question.id, self.rng.random() < 0.85

    def _meddle_without_host(self, stream, may_stop):
        while stream.state.questions and self.rng.random() < 0.5:
            self.store.amend(stream.run_id, m.RecordAnswer(*self._answer(stream.state)), self.tick())
        if may_stop and self.rng.random() < 0.08:
            self.store.amend(stream.run_id, RunEnding("stopped", "By hand."), self.tick())
