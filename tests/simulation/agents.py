"""The Agent port: simulated turns of a model or a function."""

import msgspec

from callboard.protocol import turns as t
from callboard.protocol.events import QuestionAsked
from callboard.protocol.tasks import Amount, Price, Usage

from .programs import TAINT
from .scheduler import require


class AgentTurn:
    """A subclass gives `_work`, a generator that yields whenever it waits and returns the turn's end."""

    polite_end = t.Cancelled()
    """How the turn sometimes ends when it is cancelled."""

    def __init__(self, child, turn):
        self._child, self._turn, self._host, self._rng = child, turn, child.host, child.host.rng
        self._report = child.tell
        self._steers = list(turn.steers)
        self._awaited = set()
        self._requests = 0
        self._reply = None
        self._cancelled = self.over = self.deaf = False
        self._steps = self._work()
        self._go_on()

    def tell(self, instruction):
        if self.over:
            return
        match instruction:
            case t.Steer(content):
                self._steers.append(content)
            case t.Cancel() if not self._cancelled:
                chance = self._rng.random()
                self._cancelled, self.deaf = True, chance < 0.1
                # Meanwhile the agent may still say more, or finish.
                if not self.deaf:
                    self._host.scheduler.later(self._end, self.polite_end if chance > 0.7 else t.Cancelled())
            case t.Cancel():
                pass
            case _:
                awaited = getattr(instruction, "request", type(instruction))
                require(awaited in self._awaited, "one-reply", instruction)
                self._awaited.remove(awaited)
                self._reply = instruction
                if not self._awaited:
                    self._go_on()

    def _go_on(self, _=None):
        if not (self.over or self.deaf):
            try:
                next(self._steps)
            except StopIteration as stop:
                self._end(stop.value)

    def _end(self, end):
        if not self.over:
            self.over = True
            self._report(end)

    def _take_time(self):
        self._child.check_slot()
        self._host.scheduler.later(self._go_on, None)

    def _want_request(self):
        self._awaited.add(t.Proceed)
        self._report(t.RequestWanted(most=Amount(12, 1), likely=Amount(5, 0.5)))

    def _ask(self, kind, *details):
        self._requests += 1
        self._awaited.add(self._requests)
        self._report(kind(self._requests, *details))

    def _say(self, text, steers=0, **response):
        self._awaited.add(t.Recorded)
        self._report(t.Said(t.Entry(msgspec.Raw(text), steers, self._turn.repair), **response))

    def _respond(self, text, tools=()):
        price = None if self._turn.repair or self._requests == 1 else Price(0.25, "USD")
        self._say(text, model="test:model", usage=Usage.of(3, 2), tools=tools, price=price)

    def _failure(self):
        return t.Failed("It broke.", fatal=self._rng.random() < 0.03)


class WorkflowTurn(AgentTurn):
    def __init__(self, child, turn, first):
        self._first = first
        super().__init__(child, turn)

    def _work(self):
        turn = self._turn
        if not self._child.converses:
            yield self._take_time()
        elif not turn.repair:
            yield from self._converse()
        elif not turn.history:
            yield from self._request(tools=())
        if self._rng.random() < self._host.failure_rate:
            return self._failure()
        return t.Answered(f"{turn.run_id}/{turn.task_id}" + TAINT * (TAINT in self._child.task.prompt))

    def _words(self):
        return b"%d" % self._rng.randrange(10**6)

    def _request(self, tools):
        while True:
            yield self._want_request()
            yield self._take_time()
            if not (self._host.troubled and self._rng.random() < 0.1):
                break
            self._report(t.RequestDropped(self._rng.choice(["in full", True, False, False])))
            if self._rng.random() < 0.1:
                self._report(t.OutOfQuota("It is empty."))
        yield self._respond(self._words(), tools)

    def _repeat_decided_call(self):
        """Make the call again that an interruption cut short, and that a person has decided on since."""
        stream, task_id = self._child.stream, self._turn.task_id
        for arguments in stream.verdicts_due.get(task_id, [])[:1]:
            before = len(stream.records)
            yield self._ask(t.ToolWanted, "shell", arguments, "make")
            since = (record.fact for record in stream.records[before:])
            again = [fact for fact in since if isinstance(fact, QuestionAsked) and fact.task_id == task_id]
            require(not again, "asked-once", again)

    def _converse(self):
        if self._first:
            yield from self._repeat_decided_call()
        tools = ()
        while True:
            if tools or self._steers:
                steers, self._steers = len(self._steers), []
                yield self._say(self._words(), steers)
            tools = self._rng.choices(["read", "write", "shell"], k=self._rng.choice([0, 0, 0, 0, 1, 2]))
            yield from self._request(tuple(tools))
            if not tools and not self._steers:
                return
            if "write" in tools:
                self._report(t.MayHaveWritten())
                if self._turn.setup.verification:
                    self._report(t.ToolRan("write", mutates=True))
            for _ in range(tools.count("shell") if self._turn.access.attended else 0):
                self._ask(t.ToolWanted, "shell", {"n": self._rng.randrange(2)}, "make")
            if self._awaited:
                yield
