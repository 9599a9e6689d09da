"""A `Joiner` as a `Front`, for a command that starts several runs."""

from typing import Any

from ..protocol.control import Request
from .front import Front
from .handle import RunHandle
from .joining import Joiner


class JoinedFront(Front):
    def __init__(self, joiner: Joiner) -> None:
        super().__init__(joiner.host.root)
        self._joiner = joiner

    def request(self, request: Request) -> Any:
        return self._joiner.request(request)

    def _handle(self, run_id: str) -> RunHandle:
        return self._joiner.host.get(run_id)
