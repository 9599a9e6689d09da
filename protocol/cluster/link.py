"""Reliable, ordered delivery between a host and a worker, and the worker's lease. It reads no clock.

Messages are numbered, sent in batches, and sent again until they are acknowledged.

Each packet has its sender's time, and echoes the latest time that the sender has heard. A worker's lease runs
from its own time as the host echoes it, and the host counts from when it heard that time, which is later. So
however long packets take, the worker stops before the host gives its tasks up. The clocks need not agree.
"""

import math
from collections import deque
from collections.abc import Iterable

import msgspec

LEASE_SECONDS = 10.0
FENCE_SECONDS = 2.0
"""How long the host waits beyond a lease, for the worker's commands to be killed."""
START_SECONDS = 60.0
"""How long each end waits for the first packet."""
HEARTBEAT_SECONDS = 1.0
SILENT_SECONDS = 4.0
RESEND_SECONDS = 2.5
"""Longer than two heartbeats, which carry the acknowledgements if nothing else does."""

PIECE_BYTES = 2**19
"""A longer message is sent in pieces, and a packet is closed once it holds this much."""
WINDOW_BYTES = 2**21
"""The most that is sent and not acknowledged, so that a heartbeat never queues behind much data."""
_LAST, _MORE = b".", b"+"


class _Packet(msgspec.Struct, array_like=True, gc=False):
    """Its form must never change, so that two versions can tell each other that they differ."""

    time: float
    echo: float
    received: int
    first: int
    """The number of its first piece."""
    pieces: list[bytes]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Packet).decode


class Link:
    """One end of a link."""

    def __init__(self, now: float) -> None:
        self.deadline = now + START_SECONDS
        """When the link is over, unless a packet comes first."""
        self._open = True
        self._queued = deque[bytes]()
        self._unacknowledged = deque[bytes]()
        self._unacknowledged_bytes = 0
        self._acknowledged = 0
        self._resend_at = self._heartbeat_at = now
        self._their_time = -math.inf
        self._received = 0
        self._bytes_to_acknowledge = 0
        self._early: dict[int, bytes] = {}
        self._partial: list[bytes] = []

    def over(self, now: float) -> bool:
        return now >= self.deadline

    def send(self, message: bytes) -> None:
        for start in range(0, len(message) or 1, PIECE_BYTES):
            end = start + PIECE_BYTES
            self._queued.append((_MORE if end < len(message) else _LAST) + message[start:end])

    def packet(self, now: float) -> bytes | None:
        """The next packet to transmit, if one is due."""
        if not self._open or self.over(now):
            return None
        first, pieces = self._acknowledged, list[bytes]()
        if self._unacknowledged and now >= self._resend_at:
            pieces, self._resend_at = _batch(self._unacknowledged), now + RESEND_SECONDS
        elif self._queued and self._unacknowledged_bytes < WINDOW_BYTES:
            if not self._unacknowledged:
                self._resend_at = now + RESEND_SECONDS
            first, pieces = first + len(self._unacknowledged), _batch(self._queued)
            for piece in pieces:
                self._unacknowledged.append(self._queued.popleft())
                self._unacknowledged_bytes += len(piece)
        elif now < self._heartbeat_at and self._bytes_to_acknowledge < PIECE_BYTES:
            return None
        self._heartbeat_at, self._bytes_to_acknowledge = now + HEARTBEAT_SECONDS, 0
        return _encode(_Packet(now, self._their_time, self._received, first, pieces))

    def receive(self, packet: bytes, now: float) -> list[bytes]:
        """The messages that are now complete and next in order. Raises `ValueError` if it is no packet."""
        if not self._open or self.over(now):
            return []
        try:
            decoded = _decode(packet)
        except msgspec.DecodeError as error:
            raise ValueError(f"not a packet: {error}") from None
        self._renew(decoded, now)
        if self.over(now):
            return []
        self._their_time = max(self._their_time, decoded.time)
        while self._acknowledged < decoded.received and self._unacknowledged:
            self._unacknowledged_bytes -= len(self._unacknowledged.popleft())
            self._acknowledged += 1
            self._resend_at = now + RESEND_SECONDS
        for number, piece in enumerate(decoded.pieces, decoded.first):
            if number >= self._received:
                self._early[number] = piece
        messages: list[bytes] = []
        while piece := self._early.pop(self._received, None):
            self._received += 1
            self._bytes_to_acknowledge += len(piece)
            self._partial.append(piece[1:])
            if piece.startswith(_LAST):
                messages.append(b"".join(self._partial))
                self._partial.clear()
        return messages

    def _renew(self, packet: _Packet, now: float) -> None:
        raise NotImplementedError


class WorkerLink(Link):
    """Once it is `over`, the worker and its commands must stop."""

    _echo = -math.inf

    def _renew(self, packet: _Packet, now: float) -> None:
        if packet.echo > self._echo:
            self._echo = packet.echo
            self.deadline = packet.echo + LEASE_SECONDS


class HostLink(Link):
    """Once it is `over`, the worker has surely stopped, and its tasks may start elsewhere."""

    _heard_at: float | None = None

    def packet(self, now: float) -> bytes | None:
        # With no time to echo, a packet could give work to a worker that has no lease.
        return None if self._heard_at is None else super().packet(now)

    def silent(self, now: float) -> bool:
        return self._heard_at is not None and now - self._heard_at >= SILENT_SECONDS

    def left(self, now: float, exited: bool) -> None:
        """Send and accept nothing more. Unless the worker is known to be dead, its lease must run out."""
        self._open = False
        if self._heard_at is None:
            self.deadline = min(self.deadline, now)
        elif exited:
            self.deadline = min(self.deadline, now + FENCE_SECONDS / 2)

    def _renew(self, packet: _Packet, now: float) -> None:
        if packet.time > self._their_time:
            self._heard_at = now
            self.deadline = now + LEASE_SECONDS + FENCE_SECONDS


def _batch(pieces: Iterable[bytes]) -> list[bytes]:
    """The first of `pieces` that fill a packet."""
    taken, size = list[bytes](), 0
    for piece in pieces:
        taken.append(piece)
        if (size := size + len(piece)) >= PIECE_BYTES:
            break
    return taken
