"""The values inside a team's events: deliverables, artifacts and check runs."""

from typing import Literal, TypeAlias

from ..base import Data, Json
from ..evidence import Evidence

LEAD = "lead"
USER = "user"
RUNTIME = "runtime"
CHECK_TOOL = "team_exec_check"

Requirement: TypeAlias = Literal["published-interface", "verified-result"]
Scope: TypeAlias = Literal["offline", "batch"]
Outcome: TypeAlias = Literal["produced", "failed", "cancelled"]


def leaf_name(work_id: str) -> str:
    """The name of a work's leaf, in messages and as a slot holder."""
    return f"work:{work_id}"


class Dependency(Data, frozen=True):
    work_id: str
    version: int
    requires: Requirement


class DeclaredCheck(Data, frozen=True):
    check_id: str
    command: str
    argv: tuple[str, ...]
    acceptance_indexes: tuple[int, ...]

    @property
    def words(self) -> tuple[str, ...]:
        return self.command, *self.argv


class Deliverable(Data, frozen=True):
    """One work, as a plan specifies it. Its paths are normalised, and relative to the workspace."""

    work_id: str
    title: str
    deliverable: str
    outputs: tuple[str, ...]
    acceptance: tuple[str, ...]
    execution: Literal["delegate", "self", "workflow"]
    max_attempts: int
    claims: tuple[str, ...]
    """The paths that an attempt locks: its outputs and write scopes, with symlinks resolved."""
    inputs: tuple[str, ...] = ()
    write_scopes: tuple[str, ...] = ()
    part_of: str | None = None
    priority: int = 0
    brief: str | None = None
    dependencies: tuple[Dependency, ...] = ()
    checks: tuple[DeclaredCheck, ...] = ()
    workflow: str | None = None
    args: Json = None
    """The catalog name and the args of the workflow that does it."""


class MissionBudget(Data, frozen=True):
    max_concurrent_leaves: int | None = None
    max_attempts: int | None = None


class Produced(Data, frozen=True):
    path: str
    version: int


class CheckRun(Data, frozen=True):
    """One execution of a declared check by the host. Its id is `evidence.id`."""

    work_id: str
    plan_revision: int
    check_id: str
    acceptance_indexes: tuple[int, ...]
    scope: Scope
    evidence: Evidence
    attempt_id: str | None = None
