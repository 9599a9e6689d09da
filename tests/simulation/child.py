"""A Child actor together with its agent, as its Run sees them."""

import msgspec

from callboard.protocol.events import QuestionAsked
from callboard.protocol.messages import ChildEnded, ChildReported, ChildSteered, StopChild
from callboard.protocol.tasks import Amount, Usage
from callboard.protocol.turns import (
    Entry,
    MayHaveWritten,
    OutOfQuota,
    Proceed,
    Recorded,
    RequestDropped,
    RequestWanted,
    Said,
    Steer,
    ToolApproval,
    ToolWanted,
)

from .programs import TAINT
from .scheduler import require


class Child:
    def __init__(self, host, turn, run):
        turn = getattr(turn, "turn", turn)
        self._host, self._turn, self._run, self._rng = host, turn, run, host.rng
        self._stream = stream = host.store.streams[turn.run_id]
        said, sent = stream.lines[turn.task_id], stream.messages[turn.task_id]
        require(list(turn.history) == said, "conversation-goes-on", (turn.history, said))
        require(list(turn.steers) == sent[sum(e.steers for e in said) :], "no-message-lost", (turn, sent))
        self._steers = len(turn.steers)
        self._awaited = set()
        self._requests = 0
        self._stopping = None
        self._over = False
        self._work = self._converse() if turn.setup.kind == "model" else self._call_function()
        self.tell = host.scheduler.mailbox(f"{turn.run_id} {turn.task_id}", self._receive)
        self.tell("go")

    def _receive(self, message):
        if self._over:
            return
        match message:
            case "go":
                next(self._work, None)
            case Recorded() | ToolApproval() | Proceed():
                awaited = message.request if isinstance(message, ToolApproval) else type(message)
                require(awaited in self._awaited, "one-reply", message)
                self._awaited.remove(awaited)
                if not self._awaited:
                    next(self._work, None)
            case Steer() if not self._stopping:
                self._steers += 1
                self._run(ChildSteered(self._turn.task_id))
            case StopChild() if not self._stopping:
                self._stopping = message
                # Meanwhile the agent may still say more, or finish.
                self._host.scheduler.later(self.tell, "cancelled")
            case "cancelled":
                status = "interrupted" if self._stopping.interrupt else "stopped"
                self._end(status, reason=self._stopping.reason)

    def _report(self, report):
        self._run(ChildReported(self._turn.task_id, report))

    def _take_time(self):
        seat = self._turn.run_id, self._turn.task_id
        require(self._stopping or seat in self._host.slots.held, "work-needs-a-slot", seat)
        self._host.scheduler.later(self.tell, "go")

    def _call_function(self):
        yield self._take_time()
        self._finish()

    def _want(self, arguments):
        self._requests += 1
        self._awaited.add(self._requests)
        self._report(ToolWanted(self._requests, "shell", arguments, "make"))

    def _converse(self):
        for arguments in self._stream.verdicts_due.get(self._turn.task_id, [])[:1]:
            # It makes the call again that was cut short, and that a person has decided on since.
            before = len(self._stream.records)
            yield self._want(arguments)
            since = (record.fact for record in self._stream.records[before:])
            again = [f for f in since if isinstance(f, QuestionAsked) and f.task_id == self._turn.task_id]
            require(not again, "asked-once", again)
        while True:
            self._awaited.add(Proceed)
            yield self._report(RequestWanted(most=Amount(12), likely=Amount(5)))
            yield self._take_time()
            if self._host.troubled and self._rng.random() < 0.1:
                self._report(RequestDropped(("in full", True, False, False)[int(4 * self._rng.random())]))
                if self._rng.random() < 0.1:
                    self._report(OutOfQuota("It is empty."))
                continue
            tools = self._rng.choices(["read", "write", "shell"], k=self._rng.choice([0, 0, 0, 0, 1, 2]))
            yield self._say(model="test:model", usage=Usage.of(3, 2), tools=tuple(tools))
            if not tools and not self._steers:
                return self._finish()
            if "write" in tools:
                self._report(MayHaveWritten())
            for _ in range(tools.count("shell") if self._turn.access.attended else 0):
                self._want({"n": self._rng.randrange(2)})
            if self._awaited:
                yield
            steers, self._steers = self._steers, 0
            yield self._say(steers)

    def _say(self, steers=0, **response):
        self._awaited.add(Recorded)
        self._report(Said(Entry(msgspec.Raw(b"%d" % self._rng.randrange(10**6)), steers), **response))

    def _finish(self):
        turn = self._turn
        if self._rng.random() < self._host.failure_rate:
            self._end("failed", reason="It broke.", fatal=self._rng.random() < 0.03)
        else:
            self._end("completed", text=f"{turn.run_id}/{turn.task_id}" + TAINT * (TAINT in turn.prompt))

    def _end(self, status, **details):
        self._over = True
        self._run(ChildEnded(self._turn.task_id, status, **details))
