"""`Cluster`: admits a host's workers, watches their leases, and says which of them can take children."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any, assert_never

import pykka
from msgspec.structs import replace

from ...actors.shared_thread import SharedThread
from ...protocol.cluster import link
from ...protocol.cluster import messages as c
from ...protocol.cluster.transport import (
    Gone,
    Joined,
    Left,
    NodeLeft,
    NodeUnfit,
    Received,
    Transport,
    TransportEvent,
)
from ...protocol.cluster.workers import WorkerInfo, WorkersChanged, WorkerStatus
from ...protocol.errors import BadInput, Refusal
from ...protocol.messages import Address, Assignment
from ...protocol.provider_keys import learn_keys, named_keys
from ...protocol.settings import Settings
from ...sandbox.commands.confinement import find_bubblewrap
from .connection import WORKER_LOST
from .environment import environment_for_worker
from .identity import mismatch, own_build
from .loop_queue import LoopQueue
from .remote_child import RemoteChild
from .remote_worker import RemoteWorker, WorkerLost

log = logging.getLogger("callboard")

EMPTY_SECONDS = 30.0
"""A cluster that has had no worker ready for this long counts as gone."""
_MOST_FAILED_STARTS = 3
"""In a row, on one node."""
_TICK_SECONDS = 0.25


class Cluster:
    """Any thread may read its public attributes and call its plain methods. The rest is on the I/O loop."""

    def __init__(
        self,
        transport: Transport,
        loop: asyncio.AbstractEventLoop,
        thread: SharedThread,
        settings: Settings,
        *,
        changed: Address,
        services: Sequence[Callable[[RemoteWorker], object]] = (),
        has_mcp_servers: bool = False,
        sends_keys: bool = True,
        lock_file: str | None = None,
    ) -> None:
        """`changed` gets each `WorkersChanged`. Each of `services` is called with every new worker."""
        self._transport, self._thread, self._settings = transport, thread, settings
        self._changed, self._services, self._has_mcp_servers = changed, services, has_mcp_servers
        self._sends_keys, self._lock_file = sends_keys, lock_file
        self._queue = LoopQueue(loop)
        self._workers: dict[str, RemoteWorker] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._fencing: set[str] = set()
        self._failed_starts = Counter[str]()
        self._departed: set[str] = set()
        self._confined = False
        self._first_workers: asyncio.Future[None] | None = None
        self._all_joined = False
        self._empty_since: float | None = None
        self._announced: WorkersChanged | None = None
        self.known: dict[str, WorkerInfo] = {}
        """The workers that have been ready, and are not given up yet."""
        self.address = settings.ray or ""
        self.gone: str | None = None
        self.lost = 0
        """How many workers have been given up after they were ready."""
        self.refused: dict[str, NodeUnfit] = {}
        """By node, why no worker is started there."""

    @property
    def status(self) -> tuple[WorkerStatus, ...]:
        now, workers = time.monotonic(), self._workers.copy().values()
        return tuple(WorkerStatus(each.info, each.state(now), len(each.children)) for each in workers)

    def start_child(self, assignment: Assignment, owner: Address) -> pykka.ActorRef[Any]:
        return RemoteChild.start(self._thread, self, assignment, owner)

    def run(self, worker: str, child: int, assignment: Assignment, stand_in: Address) -> None:
        self._queue.put(self._run, worker, child, assignment, stand_in)

    def tell(self, worker: str, child: int, message: c.FromOwner) -> None:
        self._queue.put(self._tell, worker, child, message)

    def _run(self, worker_id: str, child: int, assignment: Assignment, stand_in: Address) -> None:
        if (worker := self._workers.get(worker_id)) and not worker.why_left:
            worker.run(child, assignment, stand_in)
        else:
            self._announce()
            stand_in(WorkerLost(f"the worker {worker_id} left before the task reached it"))

    def _tell(self, worker_id: str, child: int, message: c.FromOwner) -> None:
        if worker := self._workers.get(worker_id):
            worker.tell(child, message)

    async def start(self) -> None:
        """Return once the first workers are ready, or raise `BadInput`. Call `close` either way."""
        await asyncio.to_thread(own_build)
        self._confined = bool((await asyncio.to_thread(find_bubblewrap, self._settings.commands))[0])
        first = self._first_workers = asyncio.get_running_loop().create_future()
        self._spawn(self._keep_watch())
        self._spawn(self._start_transport())
        try:
            await first
        finally:
            self._first_workers = None
        self._announce()

    async def _start_transport(self) -> None:
        try:
            await self._transport.start(self._take)
        except Exception as error:
            self._fail_start(error)
        else:
            self._all_joined = True
            self._announce()

    def _fail_start(self, error: Exception) -> None:
        if self._first_workers and not self._first_workers.done():
            self._first_workers.set_exception(error)

    async def close(self) -> None:
        """Call it once no child is left. Returns when the workers are gone."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        workers, self._workers = self._workers, {}
        try:
            await self._transport.close()
        finally:
            for worker in (*workers.values(), *self._workers.values()):
                worker.leave("the host closed")
                await worker.fence()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _take(self, event: TransportEvent) -> None:
        match event:
            case Received(worker_id, packet):
                if worker := self._workers.get(worker_id):
                    worker.peer.receive(packet)
                return
            case Joined(worker_id):
                worker = self._workers[worker_id] = RemoteWorker(
                    event, partial(self._transport.send, worker_id)
                )
                worker.peer.serve(c.HELLO, partial(self._admit, worker))
            case Left(worker_id, reason, exited):
                if worker := self._workers.get(worker_id):
                    worker.leave(reason, exited)
            case NodeUnfit(node, address, code, reason):
                self._refuse(node, address, code, reason)
            case NodeLeft(node):
                self._departed.add(node)
                self.refused.pop(node, None)
            case Gone(reason):
                self.gone = reason
                # If it comes back, every node is tried afresh.
                self.refused.clear()
                self._failed_starts.clear()
                self._fail_start(BadInput("CLUSTER_GONE", f"The cluster was lost: {reason.rstrip('.')}."))
                for worker in self._workers.values():
                    worker.leave(reason)
            case _:
                assert_never(event)
        self._announce()

    async def _admit(self, worker: RemoteWorker, build: c.Build) -> None:
        if difference := mismatch(build):
            self._refuse(worker.info.node, worker.info.address, "WORKER_MISMATCH", difference)
            # It has no work, so there is no lease to wait for.
            worker.leave(difference, exited=True)
            return
        for service in self._services:
            service(worker)
        try:
            ready = await worker.peer.call(c.WELCOME, self._welcome(worker.info))
        except Refusal as refusal:
            if refusal.code != WORKER_LOST:
                worker.leave(refusal.message, exited=True)
            return
        worker.info = replace(worker.info, pid=ready.pid, unconfined=ready.unconfined)
        worker.admitted, self.known[worker.info.id] = True, worker.info
        del self._failed_starts[worker.info.node]
        self.refused.pop(worker.info.node, None)
        self._announce()

    def _welcome(self, worker: WorkerInfo) -> c.Welcome:
        environment = environment_for_worker(self._settings, worker.shares_disk)
        learn_keys(environment)
        return c.Welcome(
            # MCP servers and ACP agents run on the host, so their credentials stay there.
            replace(self._settings, mcp={}, acp={}, notify=()),
            environment if self._sends_keys else {},
            named_keys() if self._sends_keys else (),
            node=worker.address or worker.node,
            shares_disk=worker.shares_disk,
            confined=self._confined,
            has_mcp_servers=self._has_mcp_servers,
            lock_file=self._lock_file if worker.shares_disk else None,
        )

    def _refuse(self, node: str, address: str, code: str, why: str) -> None:
        message = f"The node {address or node} cannot run a worker: {why}."
        if self._first_workers:
            self._fail_start(BadInput(code, message))
        elif node in self._departed:
            return
        elif node not in self.refused:
            log.warning("%s", message)
        self.refused[node] = NodeUnfit(node, address, code, why)

    async def _keep_watch(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            for id, worker in self._workers.copy().items():
                if not worker.link.over(now):
                    worker.peer.flush()
                    worker.explain_silence(now)
                elif id not in self._fencing:
                    seconds = link.LEASE_SECONDS if worker.admitted else link.START_SECONDS
                    worker.leave(f"it did not answer for {seconds:g} s")
                    self._fencing.add(id)
                    self._spawn(self._give_up(worker))
            self._announce()

    async def _give_up(self, worker: RemoteWorker) -> None:
        id, node = worker.info.id, worker.info.node
        if worker.admitted:
            self.lost += 1
        elif not self.gone:
            self._failed_starts[node] += 1
            if self._first_workers or self._failed_starts[node] >= _MOST_FAILED_STARTS:
                why = self.refused[node].reason if node in self.refused else worker.why_left or ""
                self._refuse(node, worker.info.address, "WORKER_FAILED", why)
        self._transport.drop(id, replace=node not in self.refused)
        try:
            await worker.fence()
        finally:
            self._workers.pop(id, None)
            self.known.pop(id, None)
            self._fencing.discard(id)

    def _announce(self) -> None:
        now = time.monotonic()
        ready = tuple(each.info for each in self._workers.values() if each.state(now) == "ready")
        if first := self._first_workers:
            if self._all_joined and not first.done() and all(w.admitted for w in self._workers.values()):
                first.set_result(None)
            return
        if ready:
            self._empty_since = self.gone = None
        elif self._empty_since is None:
            self._empty_since = now
        elif not self.gone and now - self._empty_since >= EMPTY_SECONDS:
            refusal = next(iter(self.refused.values()), None)
            self.gone = f"no worker has been ready for {EMPTY_SECONDS:g} s" + (
                f" ({refusal.reason})" if refusal else ""
            )
        if (news := WorkersChanged(ready, self.gone)) != self._announced:
            self._announced = news
            self._changed(news)
