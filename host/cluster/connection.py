"""`Connection`: remote procedure calls over one link. It is used only on the I/O loop."""

import asyncio
import inspect
import itertools
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import msgspec

from ...protocol.cluster.calls import Method
from ...protocol.cluster.link import Link
from ...protocol.errors import CallboardError, Refusal
from ...protocol.values import well_formed

A = TypeVar("A")
R = TypeVar("R")
log = logging.getLogger("callboard")

WORKER_LOST = "WORKER_LOST"
_PAUSE_PER_CALL, _LONGEST_PAUSE = 0.002, 0.04
"""Seconds between packets, for each open call and at most. A child is one such call.

A packet costs more than its messages do, and those that are sent during the pause share one.
"""


class _Call(msgspec.Struct, tag=0, array_like=True, gc=False):
    id: int
    """0 if no reply is wanted."""
    method: str
    argument: bytes


class _Reply(msgspec.Struct, tag=1, array_like=True, gc=False):
    id: int
    value: bytes


class _Error(msgspec.Struct, tag=2, array_like=True, gc=False):
    id: int
    code: str
    message: str


class _Cancel(msgspec.Struct, tag=3, array_like=True, gc=False):
    id: int


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Call | _Reply | _Error | _Cancel).decode
_to_json = msgspec.json.Encoder().encode


class Connection:
    def __init__(self, link: Link, transmit: Callable[[bytes], None], broken: Callable[[str], None]) -> None:
        """`broken` is told if a message could not be handled, and no caller waits to hear of it."""
        self._link, self._transmit, self._broken = link, transmit, broken
        self._loop = asyncio.get_running_loop()
        self._handlers: dict[str, tuple[Callable[[bytes], Any], Callable[[Any], Any]]] = {}
        self._ids = itertools.count(1)
        self._waiting: dict[int, tuple[asyncio.Future[Any], type[Any]]] = {}
        self._serving: dict[int, asyncio.Future[Any]] = {}
        """By the caller's id. Notifications have negative ids of our own."""
        self._flush_due = False
        self._flushed_at = -math.inf
        self._closed: Refusal | None = None

    def serve(self, method: Method[A, R], handler: Callable[[A], R | Awaitable[R]]) -> None:
        self._handlers[method.name] = msgspec.json.Decoder(method.argument).decode, handler

    def notify(self, method: Method[A, None], argument: A) -> None:
        self._send(_Call(0, method.name, _to_json(argument)))

    async def call(self, method: Method[A, R], argument: A) -> R:
        reply, id = self._request(method, argument)
        try:
            return await reply
        finally:
            if self._waiting.pop(id, None):
                self._send(_Cancel(id))

    def start_call(self, method: Method[A, R], argument: A) -> asyncio.Future[R]:
        """As `call`, but it is sent ahead of whatever follows, and cannot be cancelled."""
        return self._request(method, argument)[0]

    def _request(self, method: Method[A, R], argument: A) -> tuple[asyncio.Future[R], int]:
        reply: asyncio.Future[R] = self._loop.create_future()
        id = next(self._ids)
        if self._closed:
            reply.set_exception(self._closed)
        else:
            self._send(_Call(id, method.name, _to_json(argument)))
            self._waiting[id] = reply, method.reply
        return reply, id

    def _send(self, message: _Call | _Reply | _Error | _Cancel) -> None:
        if not self._closed:
            self._link.send(_encode(message))
            self._flush_soon()

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            pause = min(_PAUSE_PER_CALL * (len(self._waiting) + len(self._serving)), _LONGEST_PAUSE)
            if (wait := self._flushed_at + pause - time.monotonic()) > 0:
                self._loop.call_later(wait, self.flush)
            else:
                self._loop.call_soon(self.flush)

    def flush(self) -> None:
        """Transmit what is due. Call it a few times a second, for heartbeats and resends."""
        self._flush_due, now = False, time.monotonic()
        while not self._closed and (packet := self._link.packet(now)):
            self._flushed_at = now
            self._transmit(packet)

    def receive(self, packet: bytes) -> None:
        try:
            for message in self._link.receive(packet, time.monotonic()):
                self._take(_decode(message))
        except Exception as error:
            log.exception("A message between the host and a worker could not be handled.")
            self._broken(f"a message could not be handled: {error!r}")
        # The packet may have made room in the window, or may need an acknowledgement.
        self._flush_soon()

    def _take(self, message: _Call | _Reply | _Error | _Cancel) -> None:
        if self._closed:
            return
        if isinstance(message, _Call):
            self._handle(message)
        elif isinstance(message, _Cancel):
            if task := self._serving.get(message.id):
                task.cancel()
        elif (waiting := self._waiting.pop(message.id, None)) and not waiting[0].done():
            reply, kind = waiting
            if isinstance(message, _Error):
                reply.set_exception(Refusal(message.code, message.message))
                return
            try:
                reply.set_result(msgspec.json.decode(message.value, type=kind))
            except (msgspec.DecodeError, RecursionError) as error:
                reply.set_exception(_as_refusal(error))

    def _handle(self, call: _Call) -> None:
        try:
            decode, handler = self._handlers[call.method]
            result = handler(decode(call.argument))
        except Exception as error:
            self._fail(call.id, error)
            return
        if result is not None and inspect.isawaitable(result):
            id = call.id or -next(self._ids)
            task = self._serving[id] = asyncio.ensure_future(result)
            task.add_done_callback(partial(self._served, id))
        elif call.id:
            self._reply(call.id, result)

    def _served(self, id: int, task: asyncio.Future[Any]) -> None:
        del self._serving[id]
        if task.cancelled():
            if id > 0:
                self._send(_Error(id, "CANCELLED", "The call was cancelled."))
        elif error := task.exception():
            self._fail(id, error)
        elif id > 0:
            self._reply(id, task.result())

    def _reply(self, id: int, value: object) -> None:
        try:
            self._send(_Reply(id, _to_json(value)))
        except Exception as error:
            self._fail(id, error)

    def _fail(self, id: int, error: BaseException) -> None:
        refusal = _as_refusal(error)
        if id > 0:
            self._send(_Error(id, refusal.code, well_formed(refusal.message)))
        elif not self._closed:
            self._broken(f"a message could not be handled: {refusal.message}")

    async def close(self, reason: str) -> None:
        """End the handlers that are at work. Then fail the calls that wait, with the code `WORKER_LOST`."""
        self._closed = Refusal(WORKER_LOST, reason)
        for task in self._serving.values():
            task.cancel()
        await asyncio.gather(*self._serving.values(), return_exceptions=True)
        while self._waiting:
            reply, _ = self._waiting.pop(next(iter(self._waiting)))
            if not reply.done():
                reply.set_exception(Refusal(WORKER_LOST, reason))


def _as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, CallboardError):
        return Refusal(error.code, error.message)
    return Refusal("INTERNAL_ERROR", f"Internal error: {error!r}")
