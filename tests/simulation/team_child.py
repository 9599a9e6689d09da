"""A Child actor together with its agent, for one turn in a team."""

import msgspec

from callboard.protocol import turns as t
from callboard.protocol.messages import ChildEnded, ChildReported, StopChild
from callboard.protocol.tasks import Amount, Usage

from .players import BREAK, GO_SILENT, NEED_APPROVAL, WORK, Player
from .scheduler import require


class TeamChild:
    def __init__(self, host, turn, team):
        turn = getattr(turn, "turn", turn)
        self._host, self._turn, self._team, self._rng = host, turn, team, host.rng
        stream = host.store.streams[turn.run_id]
        self._player = Player(host.world, stream, turn.name)
        self.ticket = f"work:{turn.name}" if turn.role == "leaf" else f"turn:{turn.name}"
        self._converses = turn.setup.kind == "model"
        self._steers, self._results = list(turn.steers), []
        self._requests = 0
        self._awaited = "go"
        self._stopping = self._over = self.silent = False
        self._work = self._take_turn()
        self.tell = host.scheduler.mailbox(f"{turn.run_id} {turn.task_id}", self._receive)
        self.tell("go")

    def _receive(self, message):
        if self._over:
            return
        match message:
            case t.Steer(content):
                self._steers.append(content)
            case StopChild():
                if not self._stopping:
                    self._stopping = True
                    # Meanwhile the agent may still say more, or finish.
                    self._host.scheduler.later(self.tell, "cancelled")
            case "cancelled":
                self._end("interrupted", reason="Its turn was stopped.")
            case _:
                require(self._awaited in (message, type(message)), "one-reply", (message, self._awaited))
                self._answer = message
                self._awaited = next(self._work, None)

    def _report(self, report):
        self._team(ChildReported(self._turn.task_id, report))

    def _take_time(self):
        if not self._stopping:
            self._host.check_seat((self._turn.run_id, self.ticket))
        self._host.scheduler.later(self.tell, "go")
        yield "go"

    def _store(self):
        if self._converses and (self._steers or self._results):
            said, steers = msgspec.json.encode([self._steers, self._results]), len(self._steers)
            self._steers, self._results = [], []
            self._report(t.Said(t.Entry(msgspec.Raw(said), steers)))
            yield t.Recorded

    def _think(self):
        yield from self._store()
        self._report(t.RequestWanted(most=Amount(12), likely=Amount(5)))
        yield t.Proceed
        yield from self._take_time()
        if self._host.troubled and self._rng.random() < 0.002:
            self._report(t.RequestDropped(False))
            self._report(t.OutOfQuota("It is empty."))
            yield from self._think()
            return
        self._report(t.Said(t.Entry(msgspec.Raw(b"0")), "test:model", Usage.of(3, 2)))
        yield t.Recorded

    def _take_turn(self):
        deeds, result = self._player.play(self._turn.role), None
        while True:
            if self._converses:
                yield from self._think()
            try:
                deed = deeds.send(result)
            except StopIteration:
                if not self._steers:
                    return self._end("completed", text="Done.")
                deeds, result = self._player.play(self._turn.role), None
                continue
            self._requests += 1
            if deed == BREAK:
                return self._end("failed", reason="It broke.", fatal=self._rng.random() < 0.03)
            if deed == GO_SILENT:
                self.silent = True
                yield None
            elif deed == NEED_APPROVAL and self._turn.access.attended:
                self._report(t.ToolWanted(self._requests, "shell", {}, "make"))
                yield t.ToolApproval
                yield from self._take_time()
            elif deed in (WORK, NEED_APPROVAL):
                yield from self._take_time()
            else:
                self._report(t.ToolCalled(self._requests, *deed))
                yield t.ToolResult
                result, ends_turn = self._answer.result, self._answer.ends_turn
                self._results.append(result.get("messages"))
                if ends_turn or result.get("code") in ("TURN_OVER", "TEAM_ENDED"):
                    yield from self._store()
                    return self._end("completed")

    def _end(self, status, **details):
        self._over = True
        self._team(ChildEnded(self._turn.task_id, status, **details))
