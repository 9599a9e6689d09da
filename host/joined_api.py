"""A `JoinOrHost` as a `HostApi`, for a command that makes many requests."""

from typing import Any

from ..protocol.control import Read, Request
from .api.handle import RunHandle
from .api.host_api import HostApi
from .join_or_host import JoinOrHost


class JoinedHostApi(HostApi):
    def __init__(self, joiner: JoinOrHost) -> None:
        super().__init__(joiner.host.root)
        self._joiner = joiner

    def request(self, request: Request) -> Any:
        # A read must not make this process the host, which writes.
        return (self._joiner.host if isinstance(request, Read) else self._joiner).request(request)

    def _handle(self, run_id: str) -> RunHandle:
        return self._joiner.host.get(run_id)
