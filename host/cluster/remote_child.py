"""`RemoteChild`: the actor that stands in, on the host, for a Child on a worker."""

import itertools
from typing import TYPE_CHECKING

from ...actors.shared_thread import Description, SharedThread, SharedThreadActor
from ...protocol.cluster.messages import Activity, FromOwner, ToOwner
from ...protocol.messages import (
    Address,
    Assignment,
    ChildEnded,
    ChildNews,
    ChildReported,
    ChildSteered,
    StopChild,
)
from ...protocol.turns import Proceed, RequestDropped, RequestWanted, Said, Waiting
from .remote_worker import ActivitySeen, WorkerLost

if TYPE_CHECKING:
    from .cluster import Cluster

_numbers = itertools.count(1)


class RemoteChild(SharedThreadActor):
    """Its owner cannot tell it from a Child, except that it may end as `lost`."""

    def __init__(
        self, thread: SharedThread, cluster: "Cluster", assignment: Assignment, owner: Address
    ) -> None:
        super().__init__(thread)
        assert assignment.worker
        turn = assignment.turn
        self._cluster, self._owner = cluster, owner
        self._worker_id, self._number = assignment.worker, next(_numbers)
        self._task_id, self._name, self._parent = turn.task_id, turn.name, assignment.parent or turn.run_id
        self.worker = cluster.known.get(assignment.worker)
        self._activity = Activity("working", f"the worker {assignment.worker}")
        self._stop_request: StopChild | None = None
        self._request_open = False
        self._held_by: str | None = None
        """What the host holds its next request back for."""
        self._end_sent = False
        cluster.run(self._worker_id, self._number, assignment, self.address)

    @property
    def kind(self) -> str:
        return "Child"

    def on_receive(self, message: FromOwner | ToOwner | ActivitySeen | WorkerLost) -> None:
        match message:
            case ChildReported(_, report):
                self._note(report)
                self._owner(message)
            case ChildSteered():
                self._owner(message)
            case ChildEnded():
                self._end(message)
            case ActivitySeen(activity):
                self._activity = activity
            case WorkerLost(reason):
                self._lost(reason)
            case _:
                if isinstance(message, Proceed):
                    self._request_open, self._held_by = True, None
                elif isinstance(message, StopChild):
                    self._stop_request = self._stop_request or message
                self._cluster.tell(self._worker_id, self._number, message)

    def _note(self, report: ChildNews) -> None:
        match report:
            case Said(model=str()) | RequestDropped():
                self._request_open, self._held_by = False, None
            case RequestWanted():
                self._held_by = "the run's budget"
            case Waiting(reason):
                self._held_by = reason
            case _:
                pass

    def _lost(self, reason: str) -> None:
        if self._request_open:
            self._owner(ChildReported(self._task_id, RequestDropped("in full")))
        if (stop := self._stop_request) and not stop.interrupt:
            self._end(ChildEnded(self._task_id, "stopped", reason=stop.reason, lost=True))
        else:
            self._end(ChildEnded(self._task_id, "interrupted", reason=reason, lost=True))

    def _end(self, end: ChildEnded) -> None:
        self._end_sent = True
        self._owner(end)
        self.stop_now()

    def describe(self) -> Description:
        state = "stopping" if self._stop_request else self._activity.state
        waits_for = self._held_by or self._activity.waits_for
        return Description(self._task_id, self._name, state, waits_for, parent=self._parent)

    def on_stop(self) -> None:
        self._leave("its Child actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._leave(f"its Child actor died: {exception_value!r}")

    def _leave(self, cause: str) -> None:
        if not self._end_sent:
            reason = f"Internal error: {cause}"
            self._cluster.tell(self._worker_id, self._number, StopChild(reason))
            self._owner(ChildEnded(self._task_id, "failed", reason=reason, abandoned=True))
