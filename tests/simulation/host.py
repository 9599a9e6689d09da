"""One host's life: stand-ins for the Run, Semaphore and Journal actors, around the real driver."""

from callboard.actors.core import effects as e
from callboard.actors.core.driver import Driver
from callboard.actors.runs import effects as r
from callboard.actors.runs.decisions import RunDecisions
from callboard.actors.semaphore.decisions import Slots
from callboard.protocol import messages as m
from callboard.protocol.run_state import TERMINAL
from callboard.protocol.script_events import ScriptEvent
from callboard.protocol.settings import Settings

from .child import Child
from .scheduler import Scheduler, require
from .script import Script
from .store import Store


class Crash(Exception):
    """The host is killed: all that is not in the store is lost."""


class Host:
    scheduler_kind = Scheduler
    settings = Settings()

    def __init__(self, world, troubled):
        self.troubled = troubled
        self.world, self.rng, self.store = world, world.rng, world.store
        self.scheduler = self.scheduler_kind(self.rng, world.trace)
        self.slots = Slots(self.rng.choice([1, 2, 3, 6]))
        self.failure_rate = self.rng.choice([0, 0.1, 0.3])
        self.commits_left = None
        self.closing = False
        self.runs = {}
        self._owners = {}
        self.semaphore = self.scheduler.mailbox("semaphore", self._decide_slots)
        self.journal = self.scheduler.mailbox("journal", self._commit)

    def start(self, opening):
        self.runs[opening.launch.run_id] = Run(self, opening)

    def _decide_slots(self, request):
        if isinstance(request, m.Join):
            self._owners[request.owner] = request.reply_to
            return
        if isinstance(request, m.Explain):
            why = self.slots.why(request.owner, request.ticket)
            self._owners[request.owner](m.Explained(request.call, why))
            return
        answers = self.slots.decide(request)
        for owner, answer in answers:
            self._owners[owner](answer)
        self._check_slots(request, answers)

    def _check_slots(self, request, answers):
        slots = self.slots
        require(len(slots.held) <= slots.limit, "slot-limit", len(slots.held))
        require(not slots.queues or len(slots.held) == slots.limit, "no-idle-slot", request)

    def _commit(self, append):
        self._maybe_crash()
        self.store.commit(append)
        self._maybe_crash()
        append.reply_to(m.Committed())

    def _maybe_crash(self):
        if self.commits_left is not None:
            self.commits_left -= 0.5
            if self.commits_left <= 0:
                raise Crash

    def check_at_rest(self):
        """For when no message is on its way."""
        at_work = {(id, task) for id, run in self.runs.items() for task in run.stream.state.active}
        require(set(self.slots.held) == at_work, "no-slot-leaks", (list(self.slots.held), at_work))
        for run in self.runs.values():
            require(not run.unanswered, "every-caller-is-answered", run.unanswered)


class Run:
    def __init__(self, host, opening):
        self._host, self._launch = host, opening.launch
        self.id = opening.launch.run_id
        self.stream = host.store.stream(self.id)
        self._logic = self._decisions(opening)
        self._children = {}
        self._script = None
        self._over = False
        self._resumes = 0
        self.pause_acknowledged = False
        self.unanswered = []
        self.tell = host.scheduler.mailbox(self.id, self._receive)
        self._driver = Driver(opening.launch, self._logic, self, self.tell, host.semaphore, host.journal)

    def _decisions(self, opening):
        return RunDecisions(opening, self._host.settings, "root", self._host.world.tick())

    @property
    def awaits_resume(self):
        return self.stream.row.status == "paused"

    def ask(self, kind, *arguments):
        """Send a control, as a caller outside the actors does."""
        if kind is m.Resume:
            self._resumes += 1
            self.pause_acknowledged = False
        resumes = self._resumes

        def answer(value):
            require(request in self.unanswered, "one-reply", request)
            self.unanswered.remove(request)
            if kind is m.Pause and value is True and resumes == self._resumes:
                self.pause_acknowledged = True
            if kind is m.GiveAnswer and value:
                require(request.question_id in self.stream.state.answers, "durable-before-reply", request)

        self.unanswered.append(request := kind(*arguments, answer))
        self.tell(request)

    def _receive(self, message):
        if self._over:
            return
        if isinstance(message, m.ChildEnded):
            del self._children[message.task_id]
        self._driver.receive(message, self._host.world.tick())

    def committed(self, records):
        require(
            not records or records[-1].seq < self.stream.state.event_count, "durable-before-reply", records
        )

    def deliver(self, deliveries):
        self._script.tell(deliveries)

    def carry_out(self, effect):
        scheduler = self._host.scheduler
        match effect:
            case e.StartChild(assignment):
                self._start_child(assignment)
            case e.TellChild(task_id, message):
                if child := self._children.get(task_id):
                    child.tell(message)
            case r.StartScript(boot):
                approved = not self._launch.needs_approval or True in self.stream.state.answers.values()
                require(approved, "approval-comes-first", self.id)
                self._script = Script(scheduler, boot, self.tell, self.stream)
            case r.AbortScript() | r.CloseScript():
                self._script.tell(effect)
            case e.StartIo(call, request):
                value = r.Vetted() if isinstance(request, r.Vet) else "text"
                scheduler.later(self.tell, m.IoDone(call, value))
            case e.StartTimer(_, m.QueueWaited()) if not Store.checks_views:
                pass  # It matters only to the views, and would change the story of every pinned seed.
            case e.StartTimer(_, message):
                scheduler.later(self.tell, message)
            case e.Announce(question):
                self._announced(question)
            case e.Finish(snapshot):
                self._finish(snapshot)
            case _:
                raise AssertionError(f"The simulation does not know {effect!r}")

    def _start_child(self, assignment):
        turn = assignment.turn
        require(not self.pause_acknowledged, "pause-holds", turn.task_id)
        require(turn.task_id not in self._children, "one-child-at-a-time", turn.task_id)
        require(turn.task_id in self.stream.state.active, "start-edge-comes-first", turn.task_id)
        self._children[turn.task_id] = self._child(assignment)

    def _child(self, assignment):
        return self._new_child(Child, assignment)

    def _new_child(self, kind, assignment):
        return kind(self._host, assignment, self.tell)

    def _announced(self, question):
        verdict = self._host.rng.random() < 0.9
        self._host.scheduler.later(lambda _: self.ask(m.GiveAnswer, question.id, verdict), None)

    def _finish(self, snapshot):
        """Callers that are still waiting hear of the end through the run's observer."""
        self._over = True
        state = self.stream.state
        require(not self._children, "nothing-outlives-its-run", list(self._children))
        require(snapshot.event_count == state.event_count, "durable-before-reply", "the last snapshot")
        require(state.status in (*TERMINAL, "interrupted", "paused"), "progress", state.status)
        if state.status == "completed" and self._script:
            notes = [record.fact for record in self.stream.records if isinstance(record.fact, ScriptEvent)]
            require(notes == self._script.notes, "notes-once", (notes, self._script.notes))
        del self._host.runs[self.id]
        self._host.semaphore(m.Withdraw(self.id))
        self._host.semaphore(m.Leave(self.id))
