"""Sends one streamed request, and reads its response cheaply."""

from .exchange import Exchange
from .wire import Wire

__all__ = ["Exchange", "Wire"]
