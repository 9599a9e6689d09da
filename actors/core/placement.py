"""Which of a run's or a team's children may go to a worker, and what becomes of one whose worker is lost."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from ...protocol.cluster.placement import ISOLATED_AFTER_LOSSES, MOST_LOSSES, STAY_REASONS, Needs, StayReason
from ...protocol.cluster.workers import may_run_commands
from ...protocol.events import AgentLost
from ...protocol.messages import ChildEnded, SlotGranted
from ...protocol.settings import Settings
from ...protocol.tasks import Setup
from ...protocol.turns import Access
from .outbox import Outbox
from .slots import SlotClient

_WRITING_TOOLS = frozenset(("write", "edit", "shell"))


def may_write(setup: Setup, access: Access) -> bool:
    """Whether a child could change its workspace. Any command could, and so could an approved call."""
    if setup.verification and setup.verification.checks:
        return True
    if setup.read_only or (setup.tools is not None and _WRITING_TOOLS.isdisjoint(setup.tools)):
        return False
    return access.permissions != "read" or access.attended or bool(access.allow)


def why_it_stays(setup: Setup, access: Access, host_tools: Collection[str]) -> StayReason | None:
    """None if any worker can take the child."""
    if setup.kind != "model":
        return setup.kind
    if any(
        name in setup.tools if setup.tools is not None else name not in setup.denied_tools
        for name in host_tools
    ):
        return "host-tools"
    if setup.batch:
        return "batch"
    if setup.plugin_root:
        return "plugin"
    if setup.worktree_name:
        return "shared-worktree"
    if setup.worktree:
        return "skills" if _may_run_outside_scripts(setup, access) else None
    return "live-checkout" if may_write(setup, access) else None


def _may_run_outside_scripts(setup: Setup, access: Access) -> bool:
    def has(tool: str) -> bool:
        return setup.tools is None or tool in setup.tools

    if (
        setup.read_only
        or not has("shell")
        or not (access.permissions == "shell" or access.allow or access.attended)
    ):
        return False
    folders = (each.folder for each in access.skills if each.outside_scripts and not each.refusal)
    return any(has("skill") or str(folder) in setup.preloaded for folder in folders)


def is_displaced(end: ChildEnded) -> bool:
    """Whether only its worker cut the child short, so that its task is to go on elsewhere."""
    return end.status == "interrupted" and (end.lost or end.stranded)


class Placement:
    """The Semaphore chooses the worker, with the slot. This gives it each request's `Needs`."""

    def __init__(
        self, out: Outbox, slots: SlotClient, access: Access, settings: Settings, host_tools: Collection[str]
    ) -> None:
        self._out, self._slots = out, slots
        self._access, self._settings, self._host_tools = access, settings, host_tools
        self._losses: Counter[str] = Counter()
        """By task, how many workers it has lost since the run started or was last resumed."""
        self._stranded: set[bool] = set()
        """The values of `Setup.worktree` for which a worker could not be given the workspace."""
        self._stranded_tasks: set[str] = set()
        """Those that had already worked, so that the cause may lie in their own files."""

    def needs(self, task_id: str | None, setup: Setup, stays: StayReason | None = None) -> Needs | None:
        """For a child that is about to start. `stays` is a reason that its set-up does not show."""
        if not self._settings.ray:
            return None
        stays = why_it_stays(setup, self._access, self._host_tools) or stays
        if not stays and (setup.worktree in self._stranded or task_id in self._stranded_tasks):
            stays = "workspace"
        suspect = self._losses[task_id or ""] >= ISOLATED_AFTER_LOSSES
        return Needs(stays, may_run_commands(setup, self._access, self._settings), suspect)

    def needs_to_go_on(self, task_id: str) -> Needs | None:
        """For a child that gave its slot up, and still runs where it was."""
        task, suspect = self._out.state.tasks[task_id], self._losses[task_id] >= ISOLATED_AFTER_LOSSES
        return Needs(task.stays, False, suspect, True, task.worker) if self._settings.ray else None

    def site_of(self, ticket: str) -> SlotGranted | None:
        """The grant that says where the ticket's child starts, if there is a cluster."""
        return self._slots.placed.get(ticket)

    def warn_if_the_host_is_full(self, stays: StayReason) -> None:
        capacity = self._settings.capacity
        if (
            capacity.slots
            > sum(not each.worker for each in self._slots.placed.values())
            >= capacity.host_slots
        ):
            self._out.warn(
                f"At most {capacity.host_slots} tasks run on the host at a time (capacity.host_slots),"
                f" whatever the number of slots. A task stays there because {STAY_REASONS[stays]}."
            )

    def bounded(self, end: ChildEnded) -> ChildEnded:
        """Count a loss. The last that a task is allowed becomes its failure."""
        if is_displaced(end) and not end.stranded:
            self._losses[end.task_id] += 1
            if (losses := self._losses[end.task_id]) >= MOST_LOSSES:
                reason = (
                    f"It lost its worker {losses} times, and may be the cause. The last time: {end.reason}"
                )
                return replace(end, status="failed", reason=reason)
        return end

    def record_displaced(self, end: ChildEnded, setup: Setup) -> None:
        out, reason = self._out, end.reason or "Its worker was lost."
        task = out.state.tasks[end.task_id]
        out.record(AgentLost(task.id, task.node, reason))
        if end.stranded and task.spend.requests:
            self._stranded_tasks.add(task.id)
            out.warn(
                f"{task.name} ({task.id}) goes on with the host, since its files cannot travel. {reason}"
            )
        elif end.stranded and setup.worktree not in self._stranded:
            self._stranded.add(setup.worktree)
            out.warn(f"Some tasks stay with the host, since their workspace cannot travel. {reason}")
