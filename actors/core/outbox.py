"""The outbox pattern: each effect is held back until all events decided before it are durable."""

from collections import deque

from ...protocol.events import RunEventData, StoredEvent, Warned
from ...protocol.fold import apply
from ...protocol.messages import IndexedEntry, ReleaseSlot
from ...protocol.run_state import RunState
from .effects import Effect


class Outbox:
    """Buffer of decided events and effects. The actor takes the events to commit, then the effects."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.now = state.updated_at
        self.records: list[StoredEvent] = []
        self.lines: list[IndexedEntry] = []
        self._unsent: list[Effect] = []
        self._sent: deque[list[Effect]] = deque()
        self._early: list[Effect] = []
        self.freed: list[ReleaseSlot] = []

    def record(self, fact: RunEventData) -> None:
        record = StoredEvent(self.state.event_count, self.now, fact)
        apply(self.state, record)
        self.records.append(record)

    def warn(self, message: str, allow: str | None = None, error: str | None = None) -> None:
        """Record a warning, at most once per run."""
        if message not in self.state.warnings:
            self.record(Warned(message, allow, error))

    def do(self, effect: Effect) -> None:
        self._unsent.append(effect)

    def do_early(self, effect: Effect) -> None:
        """Like `do`, for an effect that needs none of the pending events. It overtakes no other effect."""
        (self._unsent if self._unsent or any(self._sent) else self._early).append(effect)

    def free_slot(self, release: ReleaseSlot) -> None:
        """Return a slot ahead of all events and effects, so that the next start can share their commit."""
        self.freed.append(release)

    def take_early(self) -> list[Effect]:
        """After a decision, take the effects that go ahead of its events."""
        effects, self._early = self._early, []
        return effects

    @property
    def holds_effects(self) -> bool:
        """Whether an effect waits for the pending writes."""
        return bool(self._unsent)

    @property
    def has_writes(self) -> bool:
        return bool(self.records or self.lines)

    def ready(self) -> list[Effect]:
        """After a decision, take the effects that need not wait for a commit."""
        if self.has_writes:
            return []
        effects, self._unsent = self._unsent, []
        if not self._sent:
            return effects
        self._sent[-1] += effects
        return []

    def seal(self) -> tuple[tuple[StoredEvent, ...], tuple[IndexedEntry, ...]]:
        """Take the pending writes, for one append. The effects decided with them wait for `confirm`."""
        writes = tuple(self.records), tuple(self.lines)
        self._sent.append(self._unsent)
        self.records, self.lines, self._unsent = [], [], []
        return writes

    def confirm(self) -> list[Effect]:
        """Note that the oldest append is durable, and return the effects that waited for it."""
        return self._sent.popleft()
