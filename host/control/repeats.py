"""Idempotency keys of messages and orders: one that is sent again, after a lost reply, is delivered once."""

import threading
from collections.abc import Callable, Iterator
from typing import TypeVar
from weakref import WeakValueDictionary

from ...actors.core.call_keys import fingerprint
from ...protocol.errors import BadInput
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

    def once(
        self, run_id: str, key: str | None, request: object, deliver: Callable[[str | None], T], repeated: T
    ) -> T:
        """Call `deliver`, which returns once its events are durable, unless the key has been used.

        It is given what to store: the key's hash and that of `request`, which says what is sent to whom.
        """
        if key is None:
            return deliver(None)
        if not key.strip():
            raise BadInput("BAD_CALL", "The key is empty.")
        prefix = f"{fingerprint(key)}-"
        stamp = prefix + fingerprint(request)
        with self._guard:
            lock = self._locks.setdefault(key, threading.Lock())
        with lock:
            used = {each for each in self._stamps(run_id) if each.startswith(prefix)}
            if not used:
                return deliver(stamp)
        if stamp not in used:
            raise BadInput(
                "KEY_REUSED",
                "Another message has that key, so this one was not sent. Use a new key.",
            )
        return repeated

    def _stamps(self, run_id: str) -> Iterator[str]:
        # A linked team inherits its predecessor's events, and so its keys.
        for record in self._reader.records(run_id):
            if isinstance(fact := record.fact, AgentMessaged | Attributed) and fact.request_key:
                yield fact.request_key
