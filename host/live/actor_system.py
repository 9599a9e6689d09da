"""Starting a host's threads, processes and actors, and ending them in the right order."""

import logging
import queue
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...actors.journal import Journal, Pulse
from ...actors.semaphore.actor import Semaphore
from ...actors.semaphore.decisions import Slots
from ...actors.shared_thread import SharedThread, address_of
from ...actors.supervisor import PartLost, Shutdown, Supervisor
from ...actors.teams.rehearsal import play
from ...actors.wiring import CheckRunner, Wiring
from ...agents.acp.agent import AcpAgent
from ...agents.function import FunctionAgent
from ...agents.model.agent import ModelAgent
from ...agents.model.gate import HostGate
from ...agents.rehearsal import RehearsalAgent
from ...agents.threads import FunctionThreads
from ...agents.tools.host_functions import host_tools
from ...agents.tools.mcp.servers import McpServers
from ...agents.tools.toolbox import standard_tools
from ...agents.tools.web.client import WebClient
from ...agents.tools.web.tools import web_tools
from ...protocol.messages import Address
from ...protocol.ports import Agent
from ...protocol.settings import REHEARSAL, Settings
from ...protocol.tasks import AgentKind
from ...sandbox.processes import open_files, process_locks
from ...storage.reader import Reader
from ...storage.writer import Writer
from ..project.settings import Project, opened_base
from ..scripts.engines import Engines
from ..scripts.loader import ScriptLoader
from ..telemetry.metrics import Metrics
from .notifier import Notifier

if TYPE_CHECKING:
    from ..cluster.cluster import Cluster


class ActorSystem:
    """Holds the root from construction to `close`. What is added to `held` is ended before the actors are."""

    def __init__(
        self,
        root: Path,
        project: Project,
        functions: Mapping[str, Callable[..., Any]],
        tool_functions: Sequence[Callable[..., Any]],
        run_check: CheckRunner,
    ) -> None:
        threads = FunctionThreads()
        hosted = host_tools(tool_functions, threads)
        self.tool_names = tuple(tool.name for tool in hosted)
        settings, folder = project.settings, project.workspace
        # If the start fails, as when a cluster refuses it, the parts end before there is a Supervisor.
        self.tell: Address = lambda _: None
        with ExitStack() as stack:
            if project.base and any(each.server.command for each in project.servers.values()):
                folder = stack.enter_context(opened_base(folder, project.base)).whole_folder(folder)
            servers = McpServers(project.servers, str(folder))
            writer = Writer(root, settings.max_store_mb, settings.wait_for_root, project.workspace)
            stack.callback(writer.close)
            self.loader = loader = stack.enter_context(ScriptLoader(root))
            self._web = WebClient(loader.checker)
            loop, tools = (
                loader.io.loop,
                (*standard_tools(loader.checker), *web_tools(self._web.run), *hosted),
            )
            stack.callback(self._close_agent, servers)
            self._gate = HostGate(settings)
            models = ModelAgent(tools, loop, settings, servers.tools_for, self._gate)
            self.function_names = tuple(functions)
            self.functions = FunctionAgent(functions, tools, loop, threads)
            self.agents: dict[AgentKind, Agent] = {
                "function": self.functions,
                "model": models,
                "acp": AcpAgent(settings.acp, loop),
                "rehearsal": RehearsalAgent(loop, loader.checker, FunctionAgent({REHEARSAL: play}, (), loop)),
            }
            self.vet_price = models.vet_price
            for agent in self.agents.values():
                stack.callback(self._close_agent, agent)

            self.metrics = Metrics()
            self.shared_thread = shared_thread = SharedThread()
            stack.callback(shared_thread.close)
            threads.after_burst = shared_thread.after_due_turns
            if shortage := open_files.shortage(settings.capacity.slots):
                logging.getLogger("callboard").warning("%s", shortage)
            slots = Slots.of(settings.capacity)
            semaphore = Semaphore.start(shared_thread, slots, self._part_lost, self.metrics.waited)
            [self.semaphore] = (actor for actor in shared_thread.actors if isinstance(actor, Semaphore))
            stack.callback(semaphore.stop)
            self.pulse = Pulse(self.metrics.committed)
            self.journal_ref = Journal.start(writer, self._part_lost, self.pulse)
            self.journal = address_of(self.journal_ref)
            stack.callback(self.pulse.thread.result().join)
            stack.callback(self.journal_ref.stop, block=False)
            notifier = Notifier(loop, self.journal)
            stack.callback(notifier.close)
            notifier.send(Reader(root).notices())
            writer.on_notices = notifier.send

            self._engines = Engines(loop, loader.functions, loader.grants, settings, root)
            self.cluster: Cluster | None = None
            if settings.ray:
                self.cluster = self._join_cluster(stack, settings, servers, address_of(semaphore))

            wiring = Wiring(
                root=root,
                settings=settings,
                shared_thread=shared_thread,
                io=loader.io,
                engine=self._engines,
                validators=self._engines.validate,
                run_check=run_check,
                resolver=loader.resolver,
                checker=loader.checker,
                agents=self.agents,
                vet_price=models.vet_price,
                batches=models.batches,
                start_remote=self.cluster.start_child if self.cluster else None,
            )
            self._supervisor = Supervisor.start(wiring, address_of(semaphore), self.journal)
            self.tell = address_of(self._supervisor)
            self.held = stack.pop_all()

    def _join_cluster(
        self, stack: ExitStack, settings: Settings, servers: McpServers, semaphore: Address
    ) -> "Cluster":
        """Start the workers. Imported here, so that a host with no cluster starts sooner."""
        from ..cluster import connect
        from ..cluster.cluster import Cluster
        from ..cluster.gate import GateService
        from ..cluster.mcp import serve_mcp
        from ..cluster.travel.service import TravelService
        from ..cluster.validators import serve_validators
        from ..cluster.web import serve_web

        io, lock_file = self.loader.io, self.loader.root / "workers.lock"
        stack.callback(lock_file.unlink, missing_ok=True)
        stack.callback(process_locks.close_lock_file, process_locks.open_lock_file(lock_file))
        travel = TravelService(self.loader.root, settings.worktree, self.loader.checker)
        stack.callback(travel.clear)
        cluster = Cluster(
            connect.transport_for(settings),
            io.loop,
            self.shared_thread,
            settings,
            changed=semaphore,
            services=[
                partial(serve_mcp, servers),
                partial(serve_web, self._web.run),
                partial(serve_validators, self._engines.validate),
                partial(GateService, self._gate),
                travel,
            ],
            has_mcp_servers=bool(servers.names),
            lock_file=str(lock_file),
        )
        stack.callback(lambda: io.submit(cluster.close()).result())
        io.submit(cluster.start()).result()
        return cluster

    @property
    def alive(self) -> bool:
        return self._supervisor.is_alive()

    def journal_depth(self) -> int:
        inbox = self.journal_ref.actor_inbox
        assert isinstance(inbox, queue.Queue)
        return inbox.qsize()

    def _close_agent(self, agent: Agent | McpServers) -> None:
        self.loader.io.submit(agent.close()).result()

    def _part_lost(self, cause: str) -> None:
        self.tell(PartLost(cause))

    def close(self, reason: str) -> None:
        self.tell(Shutdown(reason))
        self._supervisor.actor_stopped.wait()
        self.held.close()
