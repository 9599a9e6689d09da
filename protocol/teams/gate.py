"""The user's gate: the checks that must pass before a team may finish, and what they have shown."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..base import Data
from ..evidence import Evidence

CommandLines: TypeAlias = tuple[tuple[str, ...], ...]


class ChangedTest(Data, frozen=True):
    """A test file, or one that configures the checks, that differs from when the team started."""

    path: str
    change: Literal["changed", "removed", "added"]
    """Only a file that configures the checks is listed as added."""


@dataclass(slots=True)
class GateState:
    checks: CommandLines = ()
    at_start: tuple[Evidence, ...] = ()
    at_finish: tuple[Evidence, ...] = ()
    """From the lead's last try to finish."""
    tries: int = 0
    refusals: int = 0
    test_hashes: dict[str, str] | None = None
    """By path, as of the start. None until the checks have had their first run."""
    changed_tests: tuple[ChangedTest, ...] = ()

    @property
    def in_doubt(self) -> bool:
        return any(each.doubt for each in self.at_finish)

    def failed_at_start(self, argv: tuple[str, ...]) -> bool:
        return any(each.argv == argv for each in failures(self.at_start))


def failures(evidence: tuple[Evidence, ...]) -> list[Evidence]:
    return [each for each in evidence if each.status != "completed"]


class GateView(Data, frozen=True):
    checks: CommandLines
    status: Literal["pending", "passed", "in-doubt", "failed", "rehearsed"]
    """Of the lead's last try to finish. A pass is `pending` until the team completes: files may change.

    `in-doubt` is a pass that may not have tested the worktree's code.
    """
    refusals: int
    at_start: tuple[Evidence, ...]
    at_finish: tuple[Evidence, ...]
    changed_tests: tuple[ChangedTest, ...]


def gate_view(gate: GateState, rehearsal: bool, completed: bool) -> GateView | None:
    if not gate.checks:
        return None
    if rehearsal:
        status = "rehearsed"
    elif failures(gate.at_finish):
        status = "failed"
    elif completed and gate.at_finish:
        status = "in-doubt" if gate.in_doubt else "passed"
    else:
        status = "pending"
    return GateView(gate.checks, status, gate.refusals, gate.at_start, gate.at_finish, gate.changed_tests)
