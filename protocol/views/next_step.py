"""What a person can do next about a run. The CLI, MCP and the workbench each word it in their own terms.

`_next_step` in `snapshot.py` chooses the step. `storage/unmerged.py` adds `MergeChanges`, which needs the
disk. The command line's wording is in `cli/render/summary.py`.
"""

from typing import TypeAlias

from ..base import Data, Permission
from ..events import RunLimit

LIMIT_FLAGS: dict[RunLimit, str] = {
    "maxTokens": "--max-tokens",
    "maxCost": "--max-cost",
    "maxAgents": "--max-agents",
}
"""The flag of `callboard resume` that raises each limit."""


class _Action(Data, frozen=True, tag_field="action"):
    pass


class AnswerQuestions(_Action, frozen=True, tag="answer"):
    """Answer the run's open questions."""


class RaiseLimit(_Action, frozen=True, tag="raise-limit"):
    """Resume the run with a higher limit, or it pauses again."""

    limit: RunLimit


class AwaitProvider(_Action, frozen=True, tag="await-provider"):
    """Resume the run once its provider takes requests again."""


class InstructTeam(_Action, frozen=True, tag="instruct"):
    """Tell a stalled team what to do, then resume it."""


class GrantPermissions(_Action, frozen=True, tag="grant"):
    """Resume the run with the permissions that its tools were refused for lacking."""

    permissions: Permission


class ResumeWork(_Action, frozen=True, tag="resume"):
    """Resume the run as it is. Finished work is reused."""


class MergeChanges(_Action, frozen=True, tag="merge"):
    """Review and merge the changes that the completed run has left in worktrees."""


NextStep: TypeAlias = (
    AnswerQuestions | RaiseLimit | AwaitProvider | InstructTeam | GrantPermissions | ResumeWork | MergeChanges
)
