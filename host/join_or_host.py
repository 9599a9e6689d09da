"""How a command gets a host: it joins the one that holds the root, or else becomes it."""

import threading
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from ..protocol import control as c
from ..protocol.errors import HostGone, RootBusy
from ..protocol.launch import Options, options_of
from ..protocol.settings import Settings
from .api.client import Client
from .api.host_api import HostApi
from .launch.review import base_of
from .project.inputs import load_settings
from .project.settings import settings_folder

if TYPE_CHECKING:
    from .runtime import Runtime

# A host that is starting or closing holds the root without listening.
_PATIENCE_SECONDS = 30


class JoinOrHost:
    def __init__(self, root: Path, workspace: Path, **settings: Any) -> None:
        """`settings` apply if this process becomes the host. Any thread may make a request."""
        self._root = root
        self._workspace = workspace
        self._settings = settings
        self._client = Client(root)
        self._becoming = threading.Lock()
        self._closed = False
        self.own: Runtime | None = None

    @property
    def host(self) -> HostApi:
        return self.own or self._client

    def settings(self, review_base: str | None = None) -> Settings:
        """What this process takes from its workspace, whoever the host is."""
        with settings_folder(self._workspace, review_base or self._settings.get("review_base")) as folder:
            return load_settings(folder, {"untrusted": self._settings.get("untrusted")})

    def request(self, request: c.Request) -> Any:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        as_guest = self._as_guest(request)
        while True:
            own = self.own
            try:
                return own.request(request) if own else self._client.request(as_guest)
            except HostGone as gone:
                if own and gone.code != "HOST_RETIRED":
                    raise
                # A rerun that may have started must not be asked for twice.
                if gone.code == "HOST_LOST" and isinstance(request, c.Rerun):
                    raise
                if gone.code == "HOST_LOST":
                    request = as_guest
            try:
                self._become_host()
            except RootBusy:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def let_go_if_idle(self) -> None:
        """Free the root for another process. The next request joins that one, or takes the root again."""
        with self._becoming:
            if self.own and not self._closed and self.own.close_if_idle():
                self.own = None

    def _become_host(self) -> None:
        from .runtime import Runtime

        with self._becoming:
            if self._closed:
                raise HostGone("CLOSED", "This process is closing.")
            if self.own is None:
                self.own = Runtime(self._root, self._workspace, wait_for_root=0, **self._settings)

    def _as_guest(self, request: c.Request) -> c.Request:
        """Another host does not know this workspace or its settings, so the request carries them."""
        if not isinstance(request, c.Start | c.StartTeam | c.Rerun | c.ResumeRun):
            return request
        ours = self.settings(base_of(request))
        always = request.terms.always_approve or ours.approval_mode == "always"
        terms = replace(request.terms, always_approve=always)
        if ours.untrusted:
            terms = replace(terms, options={"untrusted": True} | terms.options)
        if isinstance(request, c.ResumeRun):
            return replace(request, terms=terms)
        if isinstance(request, c.Rerun):
            return replace(request, terms=terms, workspace=str(self._workspace))
        mine, usual = options_of(ours), options_of(Settings())
        changed = {
            n: getattr(mine, n) for n in Options.__struct_fields__ if getattr(mine, n) != getattr(usual, n)
        }
        changed["max_agents"] = mine.max_agents
        # With a key, asking again after a lost answer starts nothing twice.
        terms = replace(terms, options=changed | terms.options)
        return replace(
            request, terms=terms, workspace=str(self._workspace), key=request.key or str(uuid.uuid4())
        )

    def close(self, drain: bool = False) -> None:
        """If this process is the host, its runs are left to be resumed."""
        with self._becoming:
            self._closed = True
        if self.own:
            if drain:
                self.own.drain()
            self.own.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
