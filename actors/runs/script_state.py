"""The state of a run's script: starting it, replaying its recorded replies, taking its steps, ending it."""

from typing import Literal

from ...protocol.messages import AbortExpired
from ...protocol.script_events import ScriptEvent
from ...protocol.scripts import Boot, Call, Fault, Returned, Step, Threw
from ..core.effects import StartTimer
from ..core.outbox import Outbox
from ..core.replay import Replay
from .effects import AbortScript, CloseScript, StartScript
from .replies import Replies
from .script_calls import ScriptCalls, mark_of

_ABORT_SECONDS = 1.0


class ScriptLine:
    def __init__(
        self, out: Outbox, replies: Replies, calls: ScriptCalls, boot: Boot, replay: Replay | None
    ) -> None:
        self._out = out
        self._replies = replies
        self._calls = calls
        self._boot = boot
        self._replay = replay
        """Set until the script has taken every recorded reply again."""
        self._replayed: list[Call | ScriptEvent] = []
        self.phase: Literal["unstarted", "running", "closing", "gone"] = "unstarted"
        self._heard = -1
        """How many replies the script had taken at its last step."""
        self.ended: Returned | Threw | None = None

    @property
    def quiet(self) -> bool:
        return self._replay is None and self._heard == self._out.state.replies

    @property
    def replaying(self) -> bool:
        return self._replay is not None

    def start(self) -> None:
        self.phase = "running"
        self._out.do(StartScript(self._boot))
        for delivery in self._replay.deliveries() if self._replay else ():
            self._out.do(delivery)

    def step(self, step: Step) -> str | None:
        """Take in what the script did. Gives the reason if the run cannot go on."""
        self._heard = step.delivered
        if self.phase != "running":
            return None
        self.ended = self.ended or step.ended
        if step.aborted:
            self.close()
        if self._replay is None:
            for output in step.outputs:
                if not isinstance(output, Call):
                    self._out.record(output)
                elif not self._replies.closed:
                    self._calls.take(output)
            return None
        # Nothing new is done before the whole replay is known to match.
        self._replayed += step.outputs
        if step.delivered < len(self._replay.replies) or self._replies.closed:
            return None
        return self._take_up(self._replay)

    def _take_up(self, replay: Replay) -> str | None:
        outputs, self._replayed, self._replay = self._replayed, [], None
        if how := replay.divergence(mark_of(output) for output in outputs if isinstance(output, Call)):
            return self.diverged(how)
        notes = 0
        for output in outputs:
            if not isinstance(output, Call):
                notes += 1
                if notes > replay.notes:
                    self._out.record(output)
            elif problem := self._calls.take_again(output, replay):
                return problem
        return None

    def diverged(self, how: str) -> str:
        return (
            f"{self._boot.source.file}: given its recorded replies, the script did not do what it did before:"
            f" {how}. Resume it once more: that starts a linked run, which reuses its finished results."
        )

    def abort(self) -> None:
        """Let the script see that the run was stopped, but not for long."""
        if self.phase == "running":
            self._out.do(AbortScript(Fault("RUN_STOPPED", "The run was stopped.", fatal=True)))
            self._out.do(StartTimer(_ABORT_SECONDS, AbortExpired()))
        else:
            self.close()

    def close(self) -> None:
        if self.phase == "running":
            self.phase = "closing"
            self._out.do(CloseScript())
        elif self.phase == "unstarted":
            self.phase = "gone"
