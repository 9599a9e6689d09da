"""Runs the Child actors of a worker, and passes messages between them and the host. Used on the I/O loop."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from typing import Any, cast

import pykka

from ....actors.child.actor import Child
from ....actors.shared_thread import address_of
from ....actors.wiring import ChildWiring
from ....protocol.base import Message
from ....protocol.cluster import messages as c
from ....protocol.cluster.calls import Peer
from ....protocol.cluster.templates import KeptTemplates
from ....protocol.cluster.workers import may_run_commands
from ....protocol.errors import CallboardError
from ....protocol.messages import Assignment, ChildEnded, ChildReported, StopChild
from ....protocol.settings import Commands
from ....protocol.turns import Said, Turn
from ....protocol.values import well_formed
from ....sandbox.commands.confinement import find_bubblewrap
from ..loop_queue import LoopQueue
from .visits import Visit, Workspaces

log = logging.getLogger("callboard")


def why_unconfined(commands: Commands, host_confines: bool) -> str | None:
    """Why this node cannot confine commands as the host would. This blocks."""
    if commands.sandbox == "off" or not (host_confines or commands.sandbox == "required"):
        return None
    return find_bubblewrap(commands)[1] or None


class HostedChildren:
    def __init__(self, host: Peer, welcome: c.Welcome, unconfined: str | None) -> None:
        self._host, self._welcome, self._unconfined = host, welcome, unconfined
        self._queue = LoopQueue(asyncio.get_running_loop())
        self._templates = KeptTemplates()
        self._children: dict[int, _Hosted] = {}
        self._numbers: dict[tuple[str, str], int] = {}
        self._wiring: ChildWiring | None = None

    def serve(self, wiring: ChildWiring, workspaces: Workspaces) -> None:
        self._wiring = wiring
        self._host.serve(c.RUN_CHILD, partial(self._run, wiring, workspaces))
        self._host.serve(c.TELL_CHILD, self._tell)

    def number_of(self, turn: Turn) -> int:
        """The host's number for the child that runs this turn."""
        return self._numbers[turn.run_id, turn.task_id]

    def _run(self, wiring: ChildWiring, workspaces: Workspaces, run: c.RunChild) -> Awaitable[ChildEnded]:
        # Not a coroutine, since the child's messages may follow in the same packet.
        assignment = self._templates.unpack(run)
        hosted = self._children[run.child] = _Hosted(self._host, self._queue, run.child)
        key = assignment.turn.run_id, assignment.turn.task_id
        self._numbers[key] = run.child

        async def see_out() -> ChildEnded:
            try:
                return await self._refusal(assignment.turn) or await hosted.run(
                    wiring, workspaces, assignment
                )
            finally:
                del self._children[run.child]
                self._numbers.pop(key, None)

        return see_out()

    async def _refusal(self, turn: Turn) -> ChildEnded | None:
        welcome, commands, why = self._welcome, turn.access.commands, self._unconfined
        if commands != welcome.settings.commands:
            why = await asyncio.to_thread(why_unconfined, commands, welcome.confined)
        if not (why and may_run_commands(turn.setup, turn.access, welcome.settings)):
            return None
        reason = (
            f"The node {welcome.node} cannot confine this task's commands, because {why}."
            ' Make bubblewrap work on every node, or set commands.sandbox = "off".'
        )
        return ChildEnded(turn.task_id, "failed", reason=reason, fatal=True)

    def _tell(self, told: c.ToChild) -> None:
        if hosted := self._children.get(told.child):
            hosted.tell(told.message)

    def describe(self) -> None:
        """Tell the host what has changed in what the children are doing."""
        actors = self._wiring.shared_thread.actors if self._wiring else ()
        published = {actor.actor_urn: actor.description for actor in actors}
        changed: dict[int, c.Activity] = {}
        for number, hosted in self._children.items():
            if hosted.actor and (told := published.get(hosted.actor.actor_urn)):
                activity = c.Activity(told.state, told.waits_for and well_formed(told.waits_for))
            else:
                going = "changes to reach the host" if hosted.actor else "files to reach its node"
                activity = c.Activity("working", f"its {going}")
            if activity != hosted.described:
                hosted.described = changed[number] = activity
        if changed:
            self._host.notify(c.DESCRIBE, changed)


class _Hosted:
    """One child, from the arrival of its assignment until its end is ready to be sent."""

    def __init__(self, host: Peer, queue: LoopQueue, number: int) -> None:
        self._host, self._queue, self._number = host, queue, number
        self.actor: pykka.ActorRef[Any] | None = None
        self.described: c.Activity | None = None
        self._visit: Visit | None = None
        self._opening: asyncio.Task[Visit] | None = None
        self._early: list[c.FromOwner] = []
        self._stop: StopChild | None = None
        self._reports = asyncio.Queue[c.ToOwner]()

    def tell(self, message: c.FromOwner) -> None:
        if self.actor and self._visit:
            address_of(self.actor)(self._visit.incoming(message))
            return
        self._early.append(message)
        if isinstance(message, StopChild) and not self._stop:
            self._stop = message
            if self._opening:
                self._opening.cancel()

    async def run(self, wiring: ChildWiring, workspaces: Workspaces, assignment: Assignment) -> ChildEnded:
        task_id = assignment.turn.task_id
        if not self._stop:
            self._opening = asyncio.create_task(workspaces.open(self._number, assignment))
            await asyncio.wait([self._opening])
        if self._opening is None or self._opening.cancelled():
            stop = self._stop or StopChild("Its files did not reach its node.", interrupt=True)
            return ChildEnded(task_id, "interrupted" if stop.interrupt else "stopped", reason=stop.reason)
        if error := self._opening.exception():
            return ChildEnded(task_id, "failed", reason=_explain(error))
        visit = self._visit = self._opening.result()
        try:
            self.actor = Child.start(wiring, visit.assignment, self._reported)
            for message in self._early:
                self.tell(message)
            return await self._pass_reports(visit)
        finally:
            try:
                await visit.close()
            except Exception:
                log.exception("The files of %s could not be cleared up.", task_id)

    def _reported(self, message: Message) -> None:
        """Runs on the actors' thread."""
        self._queue.put(self._reports.put_nowait, cast("c.ToOwner", message))

    async def _pass_reports(self, visit: Visit) -> ChildEnded:
        failure: str | None = None
        end: ChildEnded | None = None
        while True:
            message = await self._reports.get()
            try:
                for each in (message,) if failure else await visit.outgoing(message):
                    if isinstance(each, ChildEnded):
                        end = each
                    elif not (failure and _may_remember_edits(each)):
                        self._host.notify(c.TELL_OWNER, c.FromChild(self._number, each))
            except Exception as error:
                failure = failure or _explain(error)
                self.tell(StopChild(failure))
            if isinstance(message, ChildEnded):
                if failure:
                    failed = ChildEnded(message.task_id, "failed", message.text, reason=failure)
                    return await visit.cut_short(failed)
                return end or message


def _may_remember_edits(message: c.ToOwner) -> bool:
    """Whether it adds tool results to the conversation. A model's response is paid for, so it is kept."""
    return (
        isinstance(message, ChildReported) and isinstance(message.report, Said) and not message.report.model
    )


def _explain(error: BaseException) -> str:
    return well_formed(error.message if isinstance(error, CallboardError) else f"Internal error: {error!r}")
