"""Checkpoints in a step (the tool calls of one response), which let a wait for approval outlast its host.

One is stored before a call is put up for approval, and another before anything runs after that. So while
the first is a conversation's last entry, the call has not begun. A step that needs no approval stores none.
"""

from collections.abc import Sequence

from msgspec.structs import replace
from pydantic_ai.messages import ModelRequest, ToolReturnPart

from ...protocol.turns import Checkpoint, Entry, Said
from ..channel import Channel
from .transcript import entry_of, messages_of


class StepProgress:
    """Collects a step's results, and stores its checkpoints. It is the toolbox's `CallWatcher`."""

    def __init__(self, channel: Channel, done: Sequence[ToolReturnPart], waited: Checkpoint | None) -> None:
        """`waited` is given if the step goes on from a call that waited for approval."""
        self._channel = channel
        self.results = list(done)
        self.must_ask = waited is not None and not waited.withdrawn
        self._stored_as_waiting = waited is not None

    def add(self, *results: ToolReturnPart) -> None:
        self.results += results
        self.must_ask = False

    def waits(self) -> None:
        # No need to wait: the question is recorded after this.
        self._store(waiting=True)

    async def begins(self) -> None:
        if self._stored_as_waiting:
            self._store(waiting=False)
        await self._channel.recorded()

    def _store(self, waiting: bool) -> None:
        self._stored_as_waiting = waiting
        checkpoint = checkpoint_after(self.results, waiting)
        self._channel.say(Said(replace(entry_of(ModelRequest([])), checkpoint=checkpoint)))


def checkpoint_after(results: Sequence[ToolReturnPart], waiting: bool) -> Checkpoint:
    return Checkpoint(entry_of(ModelRequest(results)).message, waiting)


def results_of(checkpoint: Checkpoint) -> list[ToolReturnPart]:
    [message] = messages_of([Entry(checkpoint.results)])
    return [part for part in message.parts if isinstance(part, ToolReturnPart)]
