"""How a command gets a host: it joins the process that holds the data root, or else becomes the host."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from ..protocol import control as c
from ..protocol.errors import BadInput, CallboardError, HostGone, RootBusy
from ..protocol.launch import TEAM_OPTIONS, Options, options_of
from ..protocol.settings import Settings
from .api.client import Client
from .api.handle import RunHandle
from .api.host_api import HostApi
from .launch.review import base_of
from .project.inputs import load_settings
from .project.settings import settings_folder

if TYPE_CHECKING:
    from .runtime import Runtime

log = logging.getLogger("callboard")

# A host that is starting or closing holds the root without listening.
_PATIENCE_SECONDS = 30
_WATCH_SECONDS = 0.5


class JoinOrHost(HostApi):
    """Sends each request to the root's host, and takes over as host when there is none. Thread-safe."""

    def __init__(self, root: Path, workspace: Path, **settings: Any) -> None:
        """`settings` apply if this process becomes the host."""
        super().__init__(root)
        self._workspace = workspace
        self._settings = settings
        self._client = Client(root)
        self._becoming = threading.Lock()
        self._closed = threading.Event()
        self.own: Runtime | None = None
        """This process's runtime, while it is the host."""

    @classmethod
    def for_one_request(cls, root: Path) -> Self:
        """For a command that starts no agents. As the host, it resumes no run and needs no cluster."""
        return cls(root, Path.cwd(), resume=False, ray=False)

    @property
    def current(self) -> HostApi:
        """The host as it is now. A request made through this never takes over."""
        return self.own or self._client

    def settings(self, review_base: str | None = None) -> Settings:
        """The settings of this process's workspace, which may differ from the host's."""
        with settings_folder(self._workspace, review_base or self._settings.get("review_base")) as folder:
            return load_settings(folder, {"untrusted": self._settings.get("untrusted")})

    def request(self, request: c.Request) -> Any:
        # A read must not make this process the host, which writes.
        return self.current.request(request) if isinstance(request, c.Read) else self._send(request)

    def _handle(self, run_id: str) -> RunHandle:
        return self.current._handle(run_id)

    def ensure_host(self) -> None:
        """Become the host unless there is one."""
        self._send(c.GetCapacity())

    def take_over(self, run_id: str) -> bool:
        """Resume a run whose host has gone, here or in a newer host. Gives whether it is live now."""
        self._refuse_if_closed()
        return self._send(c.TakeUp(run_id))

    def watch(self, check: Callable[[], object]) -> None:
        """Call `check` on a background thread until `close`. This is how a server notices a dead host."""

        def repeat() -> None:
            said = None
            while not self._closed.is_set():
                try:
                    check()
                    said = None
                except BadInput as error:
                    if error.message != said:
                        log.warning("This process cannot take over as host: %s", said := error.message)
                except CallboardError:
                    pass
                self._closed.wait(_WATCH_SECONDS)

        threading.Thread(target=repeat, name="callboard-takeover", daemon=True).start()

    def _send(self, request: c.Request) -> Any:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        as_guest = self._as_guest(request)
        while True:
            own = self.own
            try:
                if own:
                    return own.request(request)
                if isinstance(request, c.Start | c.StartTeam | c.Rerun | c.ResumeRun):
                    self.refuse_another_cluster()
                return self._client.request(as_guest)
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

    def refuse_another_cluster(self) -> None:
        """All runs of a host share its cluster, so a guest's `--ray` or `--no-ray` must agree with it."""
        wanted = self._settings.get("ray")
        if wanted is None or self.own:
            return
        cluster = self._client.capacity().cluster
        both = {wanted or None, cluster and cluster.address}
        if len(both) == 1 or ("auto" in both and both.isdisjoint((None, "local"))):
            return
        used = f"Ray ({cluster.address})" if cluster else "no Ray cluster"
        flag = f"--ray {wanted}" if wanted else "--no-ray"
        raise BadInput(
            "HOST_CLUSTER_DIFFERS",
            f"Another process holds the data root, and its runs use {used}."
            f" End that host, use another --root, or leave out {flag}.",
        )

    def let_go_if_idle(self) -> None:
        """Free the root for another process. The next request joins that one, or takes the root again."""
        with self._becoming:
            if self.own and not self._closed.is_set() and self.own.close_if_idle():
                self.own = None

    def _become_host(self) -> None:
        from .runtime import Runtime

        with self._becoming:
            self._refuse_if_closed()
            if self.own is None:
                self.own = Runtime(self.root, self._workspace, wait_for_root=0, **self._settings)
                self.own.warns_of_batches = False  # Commands say so themselves, with what to type.

    def _refuse_if_closed(self) -> None:
        if self._closed.is_set():
            raise HostGone("CLOSED", "This process is closing.")

    def _as_guest(self, request: c.Request) -> c.Request:
        """Another host does not know this workspace or its settings, so the request carries them."""
        if not isinstance(request, c.Start | c.StartTeam | c.Rerun | c.ResumeRun):
            return request
        ours = self.settings(base_of(request))
        always = request.terms.always_approve or ours.approval_mode == "always"
        terms = replace(request.terms, always_approve=always)
        if ours.untrusted:
            terms = replace(terms, options={"untrusted": True} | terms.options)
        if isinstance(request, c.ForkRun):
            return replace(request, terms=terms, key=request.key or str(uuid.uuid4()))
        if isinstance(request, c.ResumeRun):
            return replace(request, terms=terms)
        if isinstance(request, c.Rerun):
            return replace(request, terms=terms, workspace=str(self._workspace))
        mine, usual = options_of(ours), options_of(Settings())
        changed = {
            n: getattr(mine, n) for n in Options.__struct_fields__ if getattr(mine, n) != getattr(usual, n)
        }
        changed["max_agents"] = mine.max_agents
        if isinstance(request, c.Start):
            changed = {name: value for name, value in changed.items() if name not in TEAM_OPTIONS}
        # With a key, asking again after a lost answer starts nothing twice.
        terms = replace(terms, options=changed | terms.options)
        return replace(
            request, terms=terms, workspace=str(self._workspace), key=request.key or str(uuid.uuid4())
        )

    def close(self, drain: bool = False) -> None:
        """If this process is the host, its runs are left to be resumed."""
        with self._becoming:
            self._closed.set()
        if self.own:
            if drain:
                self.own.drain()
            self.own.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
