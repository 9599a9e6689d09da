"""The child of one turn in a team, and its simulated agent."""

import msgspec

from callboard.protocol import turns as t

from .agents import AgentTurn
from .child import ChildShell
from .players import BREAK, GO_SILENT, NEED_APPROVAL, WORK, Player


class TeamChild(ChildShell):
    def __init__(self, host, assignment, team):
        super().__init__(host, assignment, team)
        self.ticket = f"{'work' if self.task.role == 'leaf' else 'turn'}:{self.task.name}"
        self.silent = False

    def check_slot(self):
        if not self.stopping:
            self.host.check_seat((self.task.run_id, self.ticket))

    def _new_turn(self, turn):
        return _TeamTurn(self, turn)


class _TeamTurn(AgentTurn):
    polite_end = t.Answered("")

    def _store(self):
        if self._child.converses and (self._steers or self._results):
            said, steers = msgspec.json.encode([self._steers, self._results]), len(self._steers)
            self._steers, self._results = [], []
            yield self._say(said, steers)

    def _think(self):
        yield from self._store()
        yield self._want_request()
        yield self._take_time()
        if self._host.troubled and self._rng.random() < 0.002:
            self._report(t.RequestDropped(False))
            self._report(t.OutOfQuota("It is empty."))
            yield from self._think()
        else:
            yield self._respond(b"0")

    def _work(self):
        self._results = []
        player = Player(self._host.world, self._child.stream, self._turn.name)
        deeds, result = player.play(self._turn.role), None
        while True:
            if self._child.converses:
                yield from self._think()
            try:
                deed = deeds.send(result)
            except StopIteration:
                if not self._steers:
                    return t.Answered("Done.")
                deeds, result = player.play(self._turn.role), None
                continue
            if deed == BREAK:
                return self._failure()
            if deed == GO_SILENT:
                self._child.silent = True
                yield
            elif deed in (WORK, NEED_APPROVAL):
                if deed == NEED_APPROVAL and self._turn.access.attended:
                    yield self._ask(t.ToolWanted, "shell", {}, "make")
                yield self._take_time()
            else:
                yield self._ask(t.ToolCalled, *deed)
                result, ends_turn = self._reply.result, self._reply.ends_turn
                self._results.append(result.get("messages"))
                if ends_turn or result.get("code") in ("TURN_OVER", "TEAM_ENDED"):
                    yield from self._store()
                    return t.Answered("")
