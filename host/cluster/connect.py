"""Chooses the transport that a host's settings name."""

from ...protocol.cluster.transport import Transport
from ...protocol.errors import BadInput
from ...protocol.settings import Settings


def transport_for(settings: Settings) -> Transport:
    raise BadInput("BAD_SETTING", f"No transport can reach the cluster '{settings.ray}'.")
