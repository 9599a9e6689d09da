"""Keeps one worker for each CPU of each Ray node, and carries their packets. It runs in the driver."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

import ray as untyped_ray
from ray.exceptions import ActorDiedError, ActorUnavailableError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....protocol.cluster.transport import Joined, Left, NodeLeft, NodeUnfit, Received
from . import relay
from .wire import ConnectFailed, FromDriver, HeadAnswered, WorkersStarted

ray = cast("Any", untyped_ray)

_LOOK_SECONDS = 1
_STRAGGLER_SECONDS = 8
"""How long the start waits for all nodes. Ray lists a dead node as alive for up to a minute."""
_START_SECONDS = 30
_START_TRIES = 3
_STOP_SECONDS = 5
_RETRY_SECONDS = 0.2

_UNFIT = {
    "no": "Callboard is not installed there",
    "another version": "it has another version of Callboard",
}


@dataclass
class _Node:
    id: str
    address: str
    session: str = field(default_factory=lambda: secrets.token_hex(8))
    alive: bool = True
    wanted: bool = True
    """Whether workers may still be started on it."""


@dataclass
class _Worker:
    id: str
    node: _Node
    relay: Any
    outbox: list[bytes] = field(default_factory=list[bytes])
    sending: asyncio.Task[None] | None = None
    polling: asyncio.Task[None] | None = None
    """None once the worker has left."""


class RayNodes:
    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        tell: Callable[[FromDriver], None],
        shares_disk: bool,
    ) -> None:
        self._spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]] = tasks.create_task
        self._tell = tell
        self._shares_disk = shares_disk
        self._nodes: dict[str, _Node] = {}
        self._workers: dict[str, _Worker] = {}
        ray.cloudpickle.register_pickle_by_value(relay)
        # A relay reserves no CPU: agents mostly wait, and a second host on the cluster must not starve.
        self._relays = ray.remote(num_cpus=0, max_restarts=0, enable_task_events=False)(relay.Relay)

    async def follow(self) -> None:
        """Start workers on the nodes that are there, and on those that join."""
        self._spawn(self._announce(self._update(await self._listed())))
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            self._update(await self._listed())

    def send(self, worker_id: str, packet: bytes) -> None:
        worker = self._workers.get(worker_id)
        if worker and worker.polling:
            worker.outbox.append(packet)
            worker.sending = worker.sending or self._spawn(self._send(worker))

    def drop(self, worker_id: str, replace: bool) -> None:
        if worker := self._workers.pop(worker_id, None):
            self._cancel_calls(worker)
            self._spawn(_kill(worker.relay))
            if replace:
                self._spawn(self._start(worker.node))
            else:
                worker.node.wanted = False

    async def stop(self) -> None:
        for node in self._nodes.values():
            node.wanted = False
        stops = [worker.relay.stop.remote() for worker in self._workers.values() if worker.polling]
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                await asyncio.gather(*stops, return_exceptions=True)

    async def _listed(self) -> list[dict[str, Any]]:
        """The GCS's list of nodes. If it takes long, the host gives the cluster up."""
        while True:
            with suppress(RayError, OSError):
                listed = await asyncio.to_thread(ray.nodes)
                self._tell(HeadAnswered())
                return listed
            await asyncio.sleep(_RETRY_SECONDS)

    def _update(self, listed: list[dict[str, Any]]) -> list[asyncio.Task[None]]:
        """Returns the starts of the new nodes' workers."""
        starts: list[asyncio.Task[None]] = []
        for entry in listed:
            node = self._nodes.get(entry["NodeID"])
            if entry["Alive"] and node is None:
                node = self._nodes[entry["NodeID"]] = _Node(entry["NodeID"], entry["NodeManagerAddress"])
                starts += (
                    self._spawn(self._start(node)) for _ in range(int(entry["Resources"].get("CPU", 0)))
                )
            elif node and not entry["Alive"]:
                if node.alive:
                    self._tell(NodeLeft(node.id))
                node.alive = node.wanted = False
                for worker in self._workers.values():
                    if worker.node is node:
                        self._left(worker, "its node left the Ray cluster", exited=False)
        return starts

    async def _announce(self, starts: list[asyncio.Task[None]]) -> None:
        if not starts:
            reason = "No node of the Ray cluster has a CPU for a worker. Add one with `ray start --address`."
            return self._tell(ConnectFailed("RAY_NO_WORKERS", reason))
        await asyncio.wait(starts, timeout=_STRAGGLER_SECONDS)
        for _ in range(_START_SECONDS - _STRAGGLER_SECONDS):
            if self._workers:
                return self._tell(WorkersStarted())
            await asyncio.sleep(1)
        reason = (
            f"Ray started no worker within {_START_SECONDS} s. `ray status` shows the state of its nodes."
        )
        return self._tell(ConnectFailed("RAY_NO_WORKERS", reason))

    async def _start(self, node: _Node) -> None:
        joined = Joined(f"{node.id[:8]}-{secrets.token_hex(4)}", node.id, node.address, self._shares_disk)
        failures = 0
        while node.wanted:
            actor = self._relays.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, False)
            ).remote()
            try:
                async with asyncio.timeout(_START_SECONDS):
                    installed: relay.Installed = await actor.start.remote(node.session)
            except TimeoutError:
                pass  # A call that was made during a partition can hang long after it has healed.
            except RayError as error:
                failures += 1
                if failures == _START_TRIES:
                    self._unfit(node, "WORKER_FAILED", _cause(error).rstrip("."))
                await asyncio.sleep(_LOOK_SECONDS)
            else:
                if installed == "yes":
                    worker = self._workers[joined.worker] = _Worker(joined.worker, node, actor)
                    worker.polling = self._spawn(self._poll(worker))
                    return self._tell(joined)
                remedy = "Install this version of callboard[ray] in the Python that runs Ray"
                self._unfit(node, "WORKER_MISMATCH", f"{_UNFIT[installed]}. {remedy}")
            await _kill(actor)
        return None

    def _unfit(self, node: _Node, code: str, reason: str) -> None:
        if node.wanted:
            node.wanted = False
            self._tell(NodeUnfit(node.id, node.address, code, reason))

    async def _send(self, worker: _Worker) -> None:
        """One call at a time, with all the packets that came during the last."""
        while worker.outbox:
            packets, worker.outbox = worker.outbox, []
            with suppress(RayError):  # The link sends lost packets again, and `_poll` sees a death.
                await worker.relay.send.remote(packets)
        worker.sending = None

    async def _poll(self, worker: _Worker) -> None:
        while True:
            try:
                packets, exit_reason = await worker.relay.poll.remote()
            except ActorUnavailableError:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            except ActorDiedError as error:
                # Ray also calls an actor dead when it has lost the node, where the worker may still run.
                # Such a worker leaves in this update, as one that is not known to have exited.
                self._update(await self._listed())
                return self._left(worker, f"its Ray actor died: {_cause(error)}", exited=True)
            except RayError as error:
                return self._left(worker, f"its Ray actor failed: {_cause(error)}", exited=False)
            for packet in packets:
                self._tell(Received(worker.id, packet))
            if exit_reason is not None:
                return self._left(worker, exit_reason, exited=True)

    def _left(self, worker: _Worker, reason: str, exited: bool) -> None:
        if worker.polling:
            self._cancel_calls(worker)
            self._tell(Left(worker.id, reason, exited))

    def _cancel_calls(self, worker: _Worker) -> None:
        for task in filter(None, (worker.polling, worker.sending)):
            task.cancel()
        worker.polling = None


async def _kill(actor: Any) -> None:
    with suppress(RayError, OSError, ValueError):
        await asyncio.to_thread(ray.kill, actor)


def _cause(error: RayError) -> str:
    """One line of Ray's long report."""
    if isinstance(error, RayTaskError):
        return repr(cast("Any", error).cause)
    lines = [line for line in str(error).splitlines() if line and not line.startswith("\t")]
    return lines[min(1, len(lines) - 1)][:200] if lines else type(error).__name__
