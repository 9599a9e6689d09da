"""`RemoteChild`: the actor that stands in, on the host, for a Child on a worker."""

import itertools
from typing import TYPE_CHECKING

from ...actors.shared_thread import Description, SharedThread, SharedThreadActor
from ...protocol.cluster.messages import Activity, FromOwner, ToOwner
from ...protocol.messages import Address, Assignment, ChildEnded, ChildReported, ChildSteered, StopChild
from ...protocol.turns import Proceed, RequestDropped, Said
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
        self._end_sent = False
        cluster.run(self._worker_id, self._number, assignment, self.address)

    @property
    def kind(self) -> str:
        return "Child"

    def on_receive(self, message: FromOwner | ToOwner | ActivitySeen | WorkerLost) -> None:
        match message:
            case ChildReported(_, report):
                if isinstance(report, RequestDropped) or (isinstance(report, Said) and report.model):
                    self._request_open = False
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
                    self._request_open = True
                elif isinstance(message, StopChild):
                    self._stop_request = self._stop_request or message
                self._cluster.tell(self._worker_id, self._number, message)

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
        return Description(self._task_id, self._name, state, self._activity.waits_for, parent=self._parent)

    def on_stop(self) -> None:
        self._leave("its Child actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._leave(f"its Child actor died: {exception_value!r}")

    def _leave(self, cause: str) -> None:
        if not self._end_sent:
            reason = f"Internal error: {cause}"
            self._cluster.tell(self._worker_id, self._number, StopChild(reason))
            self._owner(ChildEnded(self._task_id, "failed", reason=reason, abandoned=True))
