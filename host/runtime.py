"""`Runtime`: the one object that a host program needs."""

import asyncio
import inspect
import os
import threading
import uuid
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeAlias

from msgspec.structs import replace

from ..actors.runs.run import StartRun
from ..agents.function import Task
from ..protocol.errors import BadInput, CallboardError
from ..protocol.launch import Launch
from ..protocol.snapshot import Snapshot
from ..storage.reader import Reader
from .handle import Link, RunHandle
from .inputs import load_settings, script_args, workspace_at
from .parts import Parts
from .preflight import Preflight, options_of, with_options
from .watch import Watch

PathLike: TypeAlias = str | os.PathLike[str]


class Runtime:
    """Runs workflows on one pool of slots, and records them in one data root.

    It holds the root until `close()`. Any top-level setting of `callboard.toml` can be a keyword.
    `agents` names Python functions, plain or async, that scripts can pick with `agentType`.
    """

    def __init__(
        self,
        root: PathLike | None = None,
        workspace: PathLike = ".",
        *,
        agents: Mapping[str, Callable[[Task], Any]] | None = None,
        **settings: Any,
    ) -> None:
        self.workspace = workspace_at(workspace)
        self.root = Path(root or self.workspace / ".callboard").expanduser().resolve()
        self.settings = load_settings(self.workspace, settings)
        functions = dict(agents or {})
        for name, function in functions.items():
            if not callable(function):
                raise BadInput("BAD_SETTING", f"agents['{name}'] must be a function that takes a task.")
        self._has_async_agents = any(map(_is_async, functions.values()))
        self._parts = Parts(self.root, self.settings, functions)
        self._preflight = Preflight(self._parts, tuple(functions))
        self._reader = Reader(self.root)
        self._watches: dict[str, Watch] = {}
        self._link = Link(self._reader, self._parts.tell, self._on_agents_loop)
        self._gate = threading.Condition()
        self._starting = 0
        self._closed = False
        self._closing = threading.Lock()

    def start(
        self,
        target: PathLike | None = None,
        *,
        source: str | None = None,
        args: object = None,
        workspace: PathLike | None = None,
        **options: Any,
    ) -> RunHandle:
        """Start the script at a path or of a name, or the text `source`, and return once it is recorded.

        `options` override the settings `model`, `default_agent`, `permissions`, `allow`, `max_agents`,
        `tiers` and `aliases` for this run. Raises `BadInput` if nothing can run.
        """
        if (target is None) == (source is None):
            raise BadInput("BAD_CALL", "start() takes a script's path or name, or source=, but not both.")
        with self._open():
            folder = self.workspace if workspace is None else workspace_at(workspace)
            chosen = with_options(options_of(self.settings), options)
            checked = script_args(args)
            found = (
                self._preflight.read(source or "") if target is None else self._preflight.find(target, folder)
            )
            launch = Launch(_new_id(), found.source, found.origin, str(folder), chosen, checked, found.name)
            return self._launch(launch, found.starts_agents, found.warnings)

    def rerun(self, id_or_name: str, *, args: object = None, **options: Any) -> RunHandle:
        """Run again from the start, reusing no result.

        By a run's id, this executes the source that was stored with that run; by a workflow's name,
        today's file. The args and options are the earlier run's unless they are given.
        """
        with self._open():
            if id_or_name == "last" or id_or_name not in self._parts.resolver.names(self.workspace):
                earlier = self._reader.launch(self._reader.find(id_or_name))
                found = self._preflight.read(earlier.source.text, earlier.source)
            elif earlier := self._last_launch_of(id_or_name):
                found = self._preflight.find(id_or_name, self.workspace)
            else:
                return self.start(id_or_name, args=args, **options)
            stored = replace(earlier.options, model=earlier.options.model or self.settings.model)
            launch = Launch(
                run_id=_new_id(),
                source=found.source,
                origin=found.origin,
                workspace=str(workspace_at(earlier.workspace)),
                options=with_options(stored, options),
                args=earlier.args if args is None else script_args(args),
                catalog_name=found.name,
                source_run_id=earlier.run_id,
            )
            return self._launch(launch, found.starts_agents, found.warnings)

    def get(self, run_id: str) -> RunHandle:
        """The handle of any run in the root, by its id, a unique prefix of it, or "last"."""
        run_id = self._reader.find(run_id)
        return RunHandle(run_id, self._link, self._watches.get(run_id))

    def resume(self, run_id: str) -> RunHandle:
        """Lift the pause of one of this host's runs."""
        handle = self.get(run_id)
        if not handle.resume() and handle.id not in self._watches:
            status = handle.snapshot(brief=True).status
            raise BadInput("NOT_RESUMABLE", f"{handle.id} is {status}, and not in this host. Use rerun.")
        return handle

    def runs(self) -> list[Snapshot]:
        """Brief snapshots of every run in the root, newest first."""
        return self._reader.runs()

    def close(self) -> None:
        """Interrupt every run, and return once their children, processes and threads are gone."""
        with self._gate:
            self._closed = True
            self._gate.wait_for(lambda: not self._starting)
        with self._closing:
            self._parts.close("The host closed.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        # Async agents then share the host's loop, and with it the host's clients, locks and queues.
        self._parts.functions.host_loop = asyncio.get_running_loop()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    @contextmanager
    def _open(self) -> Generator[None]:
        with self._gate:
            if self._closed or not self._parts.alive:
                raise CallboardError("CLOSED", "This Runtime is closed.")
            self._starting += 1
        try:
            yield
        finally:
            with self._gate:
                self._starting -= 1
                self._gate.notify_all()

    def _launch(self, launch: Launch, starts_agents: bool, warnings: tuple[str, ...]) -> RunHandle:
        roster, more = self._preflight.roster(launch, starts_agents)
        run_id = launch.run_id
        self._watches[run_id] = watch = Watch()
        # A run that could not be recorded stays, so that `get` reports that, not its last stored state.
        watch.over.add_done_callback(lambda over: over.exception() or self._watches.pop(run_id))
        self._parts.tell(StartRun(launch, roster, warnings + more, watch))
        watch.wait_past(0)
        if not watch.commits:
            watch.over.result()
        return RunHandle(run_id, self._link, watch)

    def _last_launch_of(self, name: str) -> Launch | None:
        launches = (self._reader.launch(run.run_id) for run in self._reader.runs() if run.source == "project")
        return next((each for each in launches if each.catalog_name == name), None)

    def _on_agents_loop(self) -> bool:
        try:
            return self._has_async_agents and asyncio.get_running_loop() is self._parts.functions.host_loop
        except RuntimeError:
            return False


def _new_id() -> str:
    return f"run-{uuid.uuid4()}"


def _is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
