"""Idempotency keys of messages and orders: one that is sent again, after a lost reply, is delivered once."""

import threading
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from ...protocol.events import AgentMessaged
from ...protocol.teams.events import Attributed
from ...storage.reader import Reader

T = TypeVar("T")


class Deduplicator:
    """A key is stored in the event that its request caused, so it outlasts the host."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def once(self, run_id: str, key: str | None, deliver: Callable[[], T], repeated: T) -> T:
        """Call `deliver`, which returns once its events are durable, unless the key has been used."""
        if key is None:
            return deliver()
        with self._guard:
            lock = self._locks.setdefault(key, threading.Lock())
        with lock:
            return repeated if self._is_used(run_id, key) else deliver()

    def _is_used(self, run_id: str, key: str) -> bool:
        # A linked team inherits its predecessor's events, and so its keys.
        facts = (record.fact for record in self._reader.records(run_id))
        return any(isinstance(fact, AgentMessaged | Attributed) and fact.request_key == key for fact in facts)
