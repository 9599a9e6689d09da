"""The messages between the host and its Ray driver, which cross a socket pair."""

from typing import TypeAlias

import msgspec

from ....protocol.base import Message
from ....protocol.cluster.transport import Joined, Left, NodeLeft, NodeUnfit, Received
from ..process import framed

LOCAL = "local"


class SendPacket(Message, frozen=True):
    worker: str
    packet: bytes


class DropWorker(Message, frozen=True):
    worker: str
    replace: bool


class Disconnect(Message, frozen=True):
    """Stop the workers, and exit."""


class Connecting(Message, frozen=True):
    address: str
    """With `auto` resolved."""


class HeadFound(Message, frozen=True):
    """It accepts the token, and this machine is one of its nodes. Joining may be slow on a busy machine."""


class HeadAnswered(Message, frozen=True):
    """The driver's heartbeat, which also shows that the GCS is alive."""


class WorkersStarted(Message, frozen=True):
    """The nodes that were there at the start have their workers."""


class ConnectFailed(Message, frozen=True):
    code: str
    reason: str


ToDriver: TypeAlias = SendPacket | DropWorker | Disconnect
FromDriver: TypeAlias = (
    Connecting
    | HeadFound
    | HeadAnswered
    | WorkersStarted
    | NodeUnfit
    | NodeLeft
    | ConnectFailed
    | Joined
    | Received
    | Left
)

TO_DRIVER: msgspec.msgpack.Decoder[ToDriver] = msgspec.msgpack.Decoder(ToDriver)
FROM_DRIVER: msgspec.msgpack.Decoder[FromDriver] = msgspec.msgpack.Decoder(FromDriver)


def encoded(message: ToDriver | FromDriver) -> bytes:
    return framed(msgspec.msgpack.encode(message))
