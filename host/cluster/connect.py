"""Chooses the transport that the settings ask for."""

from ...protocol.cluster.transport import Transport
from ...protocol.settings import Settings
from .ray.transport import RayTransport


def transport_for(settings: Settings) -> Transport:
    assert settings.ray is not None
    return RayTransport(settings.ray)
