"""What the host knows of its workers."""

from typing import Literal, TypeAlias

from ..base import Data, Message
from ..settings import Settings
from ..tasks import Setup
from ..turns import Access


class WorkerInfo(Data, frozen=True):
    id: str
    node: str
    address: str = ""
    shares_disk: bool = False
    pid: int = 0
    """On its own node."""
    unconfined: str | None = None
    """Why it cannot confine commands as the host does. It then refuses a task that `may_run_commands`."""


WorkerState: TypeAlias = Literal["starting", "ready", "silent", "leaving"]
"""Only a "ready" worker gets new children. A "leaving" one is lost, and its lease is running out."""


class WorkerStatus(Data, frozen=True):
    info: WorkerInfo
    state: WorkerState
    children: int


class WorkersChanged(Message, frozen=True):
    workers: tuple[WorkerInfo, ...]
    """Those that can take a child now."""
    gone: str | None = None
    """Why the cluster is gone, if it is."""


def may_run_commands(setup: Setup, access: Access, settings: Settings) -> bool:
    """Whether a task could run a command: by its shell tool, as a check, or to set its worktree up."""
    has_shell = not setup.read_only and setup.tools != ()
    may_use_shell = access.permissions == "shell" or access.allow or access.attended
    checks = setup.verification and setup.verification.checks
    return bool((has_shell and may_use_shell) or checks or (setup.worktree and settings.worktree.setup))
