"""`Runtime`: the one object that a host program needs."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

from prometheus_client import CollectorRegistry

from ..actors.wiring import CheckRunner
from ..agents.function import Task, is_async
from ..protocol.control import Request, Start, TakeUp
from ..protocol.errors import BadInput, CallboardError
from ..protocol.questions import Question
from ..protocol.run_state import TERMINAL
from ..protocol.values import well_formed
from ..protocol.views.batches import still_billed
from ..sandbox.evidence.checks import run_check_with_output
from ..workflows.python.functions import Function
from .api.async_forms import Undoings, async_form, off_loop, running_loop
from .api.handle import RunHandle
from .api.host_api import HostApi, PathLike, async_handle, async_start, terms_of
from .control.guests import GuestService
from .control.server import ControlServer
from .control.service import Service
from .launch.launcher import Launcher
from .live.actor_system import ActorSystem
from .live.approver import Approver
from .live.local_handle import LocalHandle
from .live.prometheus import HostCollector, serving_metrics
from .live.runs import LiveRuns
from .project.inputs import workspace_at
from .project.settings import Project

log = logging.getLogger("callboard")


class Runtime(HostApi):
    """Runs workflows on one pool of slots, and records them in one data root.

    It holds the root until `close()`. Any top-level setting of `callboard.toml` can be a keyword.
    `agents` names Python functions, plain or async, that scripts can pick with `agentType`.
    `tools` are functions that model children may call.
    `workflows` are functions that earlier runs were started with, so that those can be resumed or rerun.
    `approver` decides on runs that need approval, and on tool calls beyond a run's permissions.
    `review_base` is a review's `args["base"]`: the project's settings are then read from that commit.
    `loop` is the program's event loop, for async functions to run on. `async with` and `aopen` set it.
    """

    _run_check: CheckRunner = staticmethod(run_check_with_output)

    def __init__(
        self,
        root: PathLike | None = None,
        workspace: PathLike = ".",
        *,
        agents: Mapping[str, Callable[[Task], Any]] | None = None,
        tools: Sequence[Callable[..., Any]] = (),
        workflows: Sequence[Function] = (),
        approver: Callable[[Question], Any] | None = None,
        review_base: str | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
        **settings: Any,
    ) -> None:
        self.workspace = workspace_at(workspace)
        super().__init__(Path(root or self.workspace / ".callboard").expanduser().resolve())
        if self.workspace.is_relative_to(self.root):
            raise BadInput(
                "BAD_ROOT",
                f"The data root {self.root} holds the workspace. It is a folder for Callboard's own data,"
                " which git and agents do not see: use one such as .callboard.",
            )
        project = Project(self.workspace, settings, review_base)
        self.settings = project.settings
        functions = dict(agents or {})
        for name, function in functions.items():
            if not callable(function):
                raise BadInput("BAD_SETTING", f"agents['{name}'] must be a function that takes a task.")
        self._has_async_functions = any(map(is_async, [*functions.values(), *tools, approver]))
        self._closing = threading.Lock()
        self.warns_of_batches = True
        """Whether `close` is to log the batches that it leaves open."""
        self._system = system = ActorSystem(self.root, project, functions, tools, self._run_check)
        self._share(loop)
        self._runs = LiveRuns(system, Approver(approver, system) if approver else None)
        self._service = Service(system, self._runs, Launcher(system, self._runs, project))
        self._guests = GuestService(self._service, project, settings)
        self.collector = HostCollector(system)
        """For a host's own Prometheus registry."""
        self.registry = CollectorRegistry()
        self.registry.register(self.collector)
        self.metrics_port: int | None = None
        self._resume_due = self.settings.resume
        try:
            for workflow in workflows:
                system.loader.functions.add(workflow)
            self._listen()
            # Under `async with`, the functions of a resumed run must find the host's loop in place.
            if loop or not (self._has_async_functions and running_loop()):
                self._resume_all()
        except BaseException:
            self.close()
            raise

    @classmethod
    async def aopen(cls, root: PathLike | None = None, workspace: PathLike = ".", **keywords: Any) -> Self:
        """The constructor's async form. It can wait for the root, a cluster, or the runs that it resumes."""
        make = partial(cls, root, workspace, loop=asyncio.get_running_loop(), **keywords)
        return await off_loop(make, partial(Undoings().after, undo=cls.close))

    def _share(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = loop
        if self._has_async_functions:
            # They then share the host's loop, and with it the host's clients, locks and queues.
            self._system.functions.threads.host_loop = loop

    def _listen(self) -> None:
        if (port := self.settings.metrics_port) is not None:
            serving = serving_metrics(self.registry, self.settings.metrics_host, port)
            self.metrics_port = self._system.held.enter_context(serving)
        try:
            server = ControlServer(self.root, self._guests.serve)
        except OSError as error:
            log.warning("Other processes cannot steer this host: no socket in %s (%s).", self.root, error)
        else:
            self._system.held.callback(server.close)

    def _resume_all(self) -> None:
        due, self._resume_due = self._resume_due, False
        if due:
            self.resume_interrupted()

    def resume_interrupted(self) -> None:
        """Resume every run that has lost its host, as `resume=True` does. Paused runs stay paused."""
        for run in reversed(self.runs()):
            if run.status not in TERMINAL:
                try:
                    self.request(TakeUp(run.run_id))
                except CallboardError as error:
                    log.warning("Could not resume %s (%s): %s", run.run_id, run.workflow, error)
                except Exception:
                    log.exception("Could not resume %s (%s).", run.run_id, run.workflow)

    aresume_interrupted = async_form(resume_interrupted)

    def request(self, request: Request) -> Any:
        if self._resume_due:
            self._resume_all()
        return self._service.serve(request)

    def start(
        self,
        target: PathLike | Function | None = None,
        *,
        source: str | None = None,
        manifest: object = None,
        workspace: PathLike | None = None,
        key: str | None = None,
        generated: bool = False,
        **terms: Any,
    ) -> RunHandle:
        """As `HostApi.start`. `target` may also be an `async def` of (wf, args), which needs no grant."""
        if not callable(target):
            return super().start(
                target,
                source=source,
                manifest=manifest,
                workspace=workspace,
                key=key,
                generated=generated,
                **terms,
            )
        if source is not None or manifest is not None:
            raise BadInput("BAD_CALL", "start() takes neither source= nor manifest= with a function.")
        with self._system.loader.functions.offering(target) as name:
            request = Start(
                terms_of(**terms),
                function=name,
                workspace=None if workspace is None else str(workspace_at(workspace)),
                key=None if key is None else well_formed(str(key)),
                generated=generated,
            )
            return self._handle(self.request(request))

    astart = async_start(start)

    def resume(
        self,
        run_id: str,
        *,
        script: PathLike | Function | None = None,
        stored: bool = False,
        redo: Iterable[str] = (),
        only: Iterable[str] | None = None,
        **terms: Any,
    ) -> RunHandle:
        """As `HostApi.resume`. `script` may also be a workflow function."""
        with self._offered(script) as name:
            return super().resume(run_id, script=name, stored=stored, redo=redo, only=only, **terms)

    aresume = async_handle(resume)

    def fork(
        self,
        run_id: str,
        *,
        before: str | None = None,
        script: PathLike | Function | None = None,
        stored: bool = False,
        redo: Iterable[str] = (),
        only: Iterable[str] | None = None,
        key: str | None = None,
        **terms: Any,
    ) -> RunHandle:
        """As `HostApi.fork`. `script` may also be a workflow function."""
        with self._offered(script) as name:
            return super().fork(
                run_id, before=before, script=name, stored=stored, redo=redo, only=only, key=key, **terms
            )

    afork = async_start(fork)

    def _offered(self, script: PathLike | Function | None) -> AbstractContextManager[PathLike | None]:
        return self._system.loader.functions.offering(script) if callable(script) else nullcontext(script)

    def _handle(self, run_id: str) -> RunHandle:
        watches = self._runs.watches
        return LocalHandle(run_id, self._reader, self.request, watches, self._on_agents_loop, self._loop)

    def drain(self, seconds: float | None = None) -> None:
        """Before `close`: start nothing more, and let requests, tools and functions in progress finish.

        Waits for at most `seconds`, by default `handover_seconds`. The runs are left to be resumed.
        """
        self._service.stop_admitting()
        self._runs.drain("The host closed.", self.settings.handover_seconds if seconds is None else seconds)

    adrain = async_form(drain)

    def close(self) -> None:
        """Interrupt every run, and return once their children, processes and threads are gone.

        Open batches go on at their providers, and a warning is logged for each run that has some.
        """
        if self._on_agents_loop() and self._system.functions.awaiting:
            raise RuntimeError(
                "Blocking here would stall the event loop that your async agents run on."
                " Use `await runtime.aclose()`."
            )
        self.undoings.join()
        self._service.stop_admitting()
        with self._closing:
            self._system.close("The host closed.")
            # A traced run is over only once its spans have been handed to the exporter.
            self._runs.wait_for_all(self.settings.grace_seconds)
            due, self.warns_of_batches = self.warns_of_batches, False
            for run in self._runs.with_open_batches() if due else ():
                log.warning("Closed, but for %s %s.", run.run_id, still_billed(run.batches or (), run.status))

    aclose = async_form(close)

    def close_if_idle(self) -> bool:
        """Close, unless a run is live or is being started. Gives whether it did."""
        if idle := self._service.retire_if_idle():
            self.close()
        return idle

    aclose_if_idle = async_form(close_if_idle)

    def __enter__(self) -> Self:
        self._resume_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        self._share(asyncio.get_running_loop())
        if self._resume_due:
            await off_loop(self._resume_all)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _on_agents_loop(self) -> bool:
        loop = self._system.functions.threads.host_loop
        return loop is not None and loop is running_loop()
