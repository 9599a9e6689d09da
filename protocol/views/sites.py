"""Where a run's tasks ran, with a cluster."""

from ..base import Data
from ..cluster.placement import STAY_REASONS, StayReason
from ..run_state import TaskState


class TaskSite(Data, frozen=True):
    """Where a task's child last ran. With no `node`, that was the host."""

    node: str | None = None
    node_address: str | None = None
    worker: str | None = None
    stays: StayReason | None = None
    moves: int = 0
    """How many times it had to leave a worker."""
    started_over: bool = False
    """It began again from its prompt, because its edits could not be restored."""

    @property
    def name(self) -> str:
        return node_name(self.node, self.node_address)

    @property
    def text(self) -> str:
        """A phrase that follows "runs on"."""
        if self.node:
            return f"node {self.name}, worker {self.worker}"
        return f"the host, because {STAY_REASONS[self.stays]}" if self.stays else "the host"


def node_name(node: str | None, address: str | None) -> str:
    """People know a node by its address. Ray's id for it has 56 digits."""
    return address or (node[:8] if node else "host")


def site_of(task: TaskState) -> TaskSite | None:
    """None for a task that has had nothing to do with a cluster."""
    if not (task.node or task.stays or task.lost):
        return None
    return TaskSite(task.node, task.node_address, task.worker, task.stays, task.lost, task.started_over)
