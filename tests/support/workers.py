"""A transport of plain subprocesses: real workers, with no Ray, that a test can kill and cut off."""

import asyncio
import os
import secrets
import signal
import time

from callboard.host.cluster.process import WorkerProcess
from callboard.protocol.cluster import link
from callboard.protocol.cluster.transport import Gone, Joined, Left, Received

from .agents import PATIENCE

INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "SSL_CERT_DIR")
"""As on a real node, a worker does not start with the host's keys."""


class SubprocessTransport:
    """Each of the first workers has a node of its own: worker-1 on node-1, and so on."""

    def __init__(self, count=2, shares_disk=False, env=None, replaces=True):
        self.count, self.shares_disk, self.replaces = count, shares_disk, replaces
        self.env = {name: os.environ[name] for name in INHERITED if name in os.environ} | (env or {})
        self.env["NO_PROXY"] = "127.0.0.1"
        self.tamper = lambda packet: [packet]
        """Gives what arrives in place of a packet, in either direction."""
        self.sent = []
        """Every piece of a message that the host has sent, without the repeats that a slow worker gets."""
        self._pieces = set()
        self.nodes = {}
        """By worker."""
        self.exits = {}
        """By worker, why it ended."""
        self.cluster = None
        self._session = secrets.token_hex(4)
        self._processes, self._cut, self._tasks = {}, set(), set()
        self._over = False

    # The port.

    async def start(self, report):
        self._report, self._loop = report, asyncio.get_running_loop()
        for _ in range(self.count):
            await self._start_worker()

    def send(self, worker, packet):
        decoded = link._decode(packet)
        for number, piece in enumerate(decoded.pieces, decoded.first):
            if (worker, number) not in self._pieces:
                self._pieces.add((worker, number))
                self.sent.append(piece)
        if worker in self._processes and worker not in self._cut:
            for each in self.tamper(packet):
                self._processes[worker].send(each)

    def drop(self, worker, replace):
        if worker not in self._cut:
            self._spawn(self._processes[worker].stop())
            if replace and self.replaces and not self._over:
                self._spawn(self._start_worker(self.nodes[worker]))

    async def close(self):
        self._over = True
        await asyncio.gather(*self._tasks)
        await asyncio.gather(*(process.stop() for process in self._processes.values()))

    def _spawn(self, work):
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _start_worker(self, node=None):
        worker, node = f"worker-{len(self.nodes) + 1}", node or f"node-{len({*self.nodes.values()}) + 1}"
        self.nodes[worker] = node

        def received(packet):
            for each in () if worker in self._cut else self.tamper(packet):
                self._report(Received(worker, each))

        def exited(reason):
            self.exits[worker] = reason
            if worker not in self._cut:
                self._report(Left(worker, reason, exited=True))

        self._processes[worker] = await WorkerProcess.start(
            f"{self._session}-{node}", received, exited, self.env
        )
        self._report(Joined(worker, node, shares_disk=self.shares_disk))
        return worker

    # For tests, on their own thread.

    @property
    def ids(self):
        """The workers that are ready."""
        return [each.info.id for each in self.cluster.status if each.state == "ready"]

    def pid(self, worker):
        return self.cluster.known[worker].pid

    def kill(self, worker):
        os.kill(self.pid(worker), signal.SIGKILL)

    def cut(self, worker):
        """No packet passes in either direction, and the host is not told."""
        self._cut.add(worker)

    def heal(self, worker):
        self._cut.discard(worker)

    def add(self):
        """Start a worker on a new node, and give its id once it is ready."""
        worker = asyncio.run_coroutine_threadsafe(self._start_worker(), self._loop).result()
        until(lambda: worker in self.ids)
        # The loop announces it in the same turn, which may not be over yet.
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop).result()
        return worker

    def report(self, event):
        self._loop.call_soon_threadsafe(self._report, event)

    def lose_cluster(self, reason="the head does not answer"):
        """As when the head dies: the workers end, and none is replaced."""

        async def lose():
            self._over = True
            self._report(Gone(reason))
            await asyncio.gather(*(process.stop() for process in self._processes.values()))

        asyncio.run_coroutine_threadsafe(lose(), self._loop).result()


def until(condition):
    """Wait for something that no event announces, such as the end of a process on a worker."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found
