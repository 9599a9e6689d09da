"""The Script port, for the programs of `programs.py`."""

import msgspec

from callboard.actors.runs.effects import AbortScript, CloseScript
from callboard.protocol.scripts import Call, Returned, ScriptGone, Step, Threw

from .programs import Program, Thrown
from .scheduler import require


class Script:
    def __init__(self, scheduler, boot, run, stream):
        self._run, self._stream = run, stream
        stream.ahead.clear()
        self._program = Program(boot.source.text)
        self._pending = {}
        self._outputs = []
        self._calls = self._delivered = 0
        self._ended = None
        self._settled = self._gone = False
        self.notes = []
        self.tell = scheduler.mailbox(f"{stream.run_id} script", self._receive)
        self.tell("boot")

    def _receive(self, message):
        if self._gone:
            return
        match message:
            case CloseScript():
                self._gone = True
                self._run(ScriptGone())
                return
            case "boot":
                self._advance(self._program.main(""), None, lambda value: self._end(Returned(value)))
            case AbortScript(fault):
                self._pending.clear()
                self._end(Threw(fault.message))
            case [*deliveries]:
                for delivery in deliveries:
                    self._take(delivery)
        self._run(Step(self._delivered, tuple(self._outputs), self._ended, isinstance(message, AbortScript)))
        self._outputs, self._ended = [], None

    def _take(self, delivery):
        text = msgspec.json.encode(delivery)
        self._stream.deliver(self._delivered, text)
        require(delivery.call in self._pending, "one-reply", delivery)
        self._delivered += 1
        strand, done = self._pending.pop(delivery.call)
        self._advance(strand, delivery.fault or msgspec.json.decode(text).get("value"), done)

    def _end(self, how):
        if not self._settled:
            self._settled, self._ended = True, how

    def _advance(self, strand, value, done):
        try:
            while not isinstance(wanted := strand.send(value), tuple | list):
                self._outputs.append(wanted)
                self.notes.append(wanted)
                value = None
        except StopIteration as stop:
            done(stop.value)
        except Thrown as thrown:
            self._end(Threw(f"{thrown} threw"))
        else:
            (self._fork if isinstance(wanted, list) else self._call)(wanted, strand, done)

    def _call(self, wanted, strand, done):
        op, payload = wanted
        self._calls += 1
        self._pending[self._calls] = strand, done
        self._outputs.append(
            Call(self._calls, op, msgspec.Raw(msgspec.json.encode(payload)), self._delivered)
        )

    def _fork(self, lanes, strand, done):
        results = {}

        def join(index, value):
            results[index] = value
            if len(results) == len(lanes):
                self._advance(strand, [results[each] for each in sorted(results)], done)

        for index, lane in enumerate(lanes):
            self._advance(lane, None, lambda value, index=index: join(index, value))
