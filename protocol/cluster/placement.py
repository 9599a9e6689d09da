"""Where a child may run, and the reasons for which one stays with the host."""

from typing import Literal, TypeAlias

from ..base import Data

StayReason: TypeAlias = Literal[
    "function",
    "acp",
    "rehearsal",
    "host-tools",
    "batch",
    "confinement",
    "live-checkout",
    "shared-worktree",
    "workspace",
    "plugin",
    "skills",
]

STAY_REASONS: dict[StayReason, str] = {
    "function": "its agent is a function of the host",
    "acp": "its agent is an ACP program of the host",
    "rehearsal": "it is rehearsed",
    "host-tools": "it may call the host's own tools",
    "batch": "its requests go in batches",
    "confinement": "no worker can confine its commands as the host does",
    "live-checkout": "it may write in the live checkout, or must see what others write there",
    "shared-worktree": "it works in a shared named worktree",
    "workspace": "its workspace cannot be sent to another machine",
    "plugin": "it uses files in a plugin's folder on the host",
    "skills": "it may run a skill's scripts, which are outside the workspace",
}

NEEDS_ONLY_THE_DISK: tuple[StayReason, ...] = (
    "live-checkout",
    "shared-worktree",
    "workspace",
    "skills",
    "plugin",
)
"""With these reasons, a worker that shares the host's disk can still take the child."""

ISOLATED_AFTER_LOSSES = 3
"""A task that has lost this many workers may be what kills them, so it shares none with another such task."""
MOST_LOSSES = 5
"""A task fails when it has lost this many workers."""


class Needs(Data, frozen=True):
    """What a request for a slot needs of the place where its child runs. Only used with a cluster."""

    stays: StayReason | None = None
    confinement: bool = False
    """It may run commands."""
    suspect: bool = False
    """See `ISOLATED_AFTER_LOSSES`."""
    running: bool = False
    """Its child already runs, on `worker` or else on the host, and only wants a slot back."""
    worker: str | None = None
