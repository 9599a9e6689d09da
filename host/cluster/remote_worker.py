"""`RemoteWorker`: the host's end of one worker. It is used only on the I/O loop."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ...protocol.base import Message
from ...protocol.cluster import messages as c
from ...protocol.cluster.link import HostLink
from ...protocol.cluster.templates import SentTemplates
from ...protocol.cluster.transport import Joined
from ...protocol.cluster.workers import WorkerInfo, WorkerState
from ...protocol.errors import Refusal
from ...protocol.messages import Address, Assignment, ChildEnded, ChildReported
from ...protocol.provider_keys import hide_keys
from ...protocol.turns import Proceed, Progress
from .connection import WORKER_LOST, Connection


class ActivitySeen(Message, frozen=True):
    activity: c.Activity


class WorkerLost(Message, frozen=True):
    """The child's worker and its commands have surely stopped."""

    reason: str


@dataclass
class _Placed:
    assignment: Assignment
    stand_in: Address
    activity: c.Activity
    proceed: Callable[[], None] | None = None
    """Takes its owner's `Proceed`, if the host asked for that on the child's behalf."""


class RemoteWorker:
    def __init__(self, joined: Joined, transmit: Callable[[bytes], None]) -> None:
        self.info = WorkerInfo(joined.worker, joined.node, joined.address, joined.shares_disk)
        self.link = HostLink(time.monotonic())
        self.peer = Connection(self.link, transmit, self.leave)
        self.admitted = False
        """Whether it has ever been ready."""
        self.why_left: str | None = None
        self.children: dict[int, _Placed] = {}
        self._numbers: dict[tuple[str, str], int] = {}
        """Those of `children`, by run and task."""
        self._templates = SentTemplates()
        self._when_fenced: list[Callable[[], None]] = []
        self._shown_silent = False
        self.peer.serve(c.TELL_OWNER, self._reported)
        self.peer.serve(c.DESCRIBE, self._described)

    @property
    def name(self) -> str:
        return f"the worker {self.info.id} on {self.info.address or self.info.node}"

    def state(self, now: float) -> WorkerState:
        if self.why_left:
            return "leaving"
        if not self.admitted:
            return "starting"
        return "silent" if self.link.silent(now) else "ready"

    def assignment(self, child: int) -> Assignment:
        """As the child's owner gave it, with the host's paths."""
        if not (placed := self.children.get(child)):
            raise Refusal("CANCELLED", "The task has ended.")
        return placed.assignment

    def when_fenced(self, callback: Callable[[], None]) -> None:
        """Call back once the worker has surely stopped, before its children's owners hear of it."""
        self._when_fenced.append(callback)

    def speak_for(self, run_id: str, task_id: str, proceed: Callable[[], None]) -> Callable[[Progress], None]:
        """Give a function that reports in a child's name. Its owner's `Proceed` then calls `proceed`."""
        child = self._numbers.get((run_id, task_id), 0)
        if placed := self.children.get(child):
            placed.proceed = proceed
        return lambda report: self._reported(c.FromChild(child, ChildReported(task_id, report)))

    def run(self, child: int, assignment: Assignment, stand_in: Address) -> None:
        try:
            ended = self.peer.start_call(c.RUN_CHILD, self._templates.pack(child, assignment))
        except Exception as error:
            self._templates.forget()
            stand_in(self._failed(assignment, repr(error)))
        else:
            self.children[child] = _Placed(assignment, stand_in, c.Activity("working", self.name))
            self._numbers[assignment.turn.run_id, assignment.turn.task_id] = child
            ended.add_done_callback(partial(self._ended, child))

    def tell(self, child: int, message: c.FromOwner) -> None:
        placed = self.children.get(child)
        if placed and placed.proceed and isinstance(message, Proceed):
            placed.proceed()
        elif placed:
            try:
                self.peer.notify(c.TELL_CHILD, c.ToChild(child, message))
            except Exception as error:
                self.leave(f"a message could not be sent: {error!r}")

    def _reported(self, report: c.FromChild) -> None:
        if placed := self.children.get(report.child):
            placed.stand_in(report.message)

    def _described(self, activities: dict[int, c.Activity]) -> None:
        for child, activity in activities.items():
            if placed := self.children.get(child):
                placed.activity = activity
                placed.stand_in(ActivitySeen(activity))

    def _ended(self, child: int, ended: asyncio.Future[ChildEnded]) -> None:
        placed = self.children.pop(child)
        self._numbers.pop((placed.assignment.turn.run_id, placed.assignment.turn.task_id), None)
        try:
            placed.stand_in(ended.result())
        except Refusal as refusal:
            if refusal.code == WORKER_LOST:
                placed.stand_in(WorkerLost(refusal.message))
            else:
                self._templates.forget()
                placed.stand_in(self._failed(placed.assignment, refusal.message))

    def _failed(self, assignment: Assignment, why: str) -> ChildEnded:
        return ChildEnded(assignment.turn.task_id, "failed", reason=f"It could not run on {self.name}: {why}")

    def explain_silence(self, now: float) -> None:
        """While the worker is not heard from, that is what its children wait for."""
        if (silent := self.state(now) != "ready") != self._shown_silent:
            self._shown_silent = silent
            wait = f"{self.name}, which does not answer"
            for placed in self.children.values():
                activity = c.Activity(placed.activity.state, wait) if silent else placed.activity
                placed.stand_in(ActivitySeen(activity))

    def leave(self, reason: str, exited: bool = False) -> None:
        self.why_left = self.why_left or hide_keys(reason).rstrip(".")
        self.link.left(time.monotonic(), exited)

    async def fence(self) -> None:
        """Call it once the link is over. It gives up the worker's children."""
        await self.peer.close(f"{self.name} was lost: {self.why_left}")
        # The calls that have just failed tell their children's owners only on the loop's next turn.
        for callback in self._when_fenced:
            callback()
