"""Checks, their recorded outcomes (evidence), and the rules and reports of task verification."""

import shlex
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from .abilities.lack import Lack
from .base import Data
from .settings import Environment

Word: TypeAlias = Annotated[str, Meta(min_length=1)]


class Check(Data, frozen=True, forbid_unknown_fields=True):
    """A command for the host to run, with no shell and no input. `argv[0]` is the program."""

    argv: Annotated[tuple[str, ...], Meta(min_length=1)]
    cwd: Word | None = None
    artifacts: tuple[Word, ...] = ()
    """Files to hash before and after."""
    timeout_ms: Annotated[int, Meta(ge=1, le=86_400_000)] = 120_000
    env: Environment | None = None

    @property
    def command_line(self) -> str:
        """The command as it would be typed in a shell."""
        variables = (f"{name}={shlex.quote(value)}" for name, value in (self.env or {}).items())
        return " ".join((*variables, shlex.join(self.argv)))


CheckOutcome = Literal["silent", "prints", "fails-once", "fails-later", "fails"]
"""How a rehearsal's checks end: all pass, with no output or with some; each command fails the first time; all
commands but the first fail; or all fail."""


class Digest(Data, frozen=True):
    size: int
    sha256: str


class Output(Digest, frozen=True):
    """A command's stdout or stderr. The size and hash cover the whole stream, not just `tail`."""

    tail: str
    """Its last 2,000 characters."""


class ArtifactState(Data, frozen=True):
    path: str
    before: Digest | None
    after: Digest | None
    """None if there was no such file."""


class Evidence(Data, frozen=True):
    id: str
    argv: tuple[str, ...]
    cwd: str
    status: Literal["completed", "failed", "timeout", "spawn-error"]
    """`completed` means that it exited with 0."""
    exit_code: int | None
    started_at: int
    ended_at: int
    stdout: Output
    stderr: Output
    artifacts: tuple[ArtifactState, ...]
    confined: bool
    """Whether it ran under bubblewrap."""
    doubt: str | None = None
    """Why a pass may not have tested the worktree's code, and how to fix that."""
    lacks: tuple[Lack, ...] = ()
    """If it failed, what its output shows it to have lacked."""


class Verification(Data, frozen=True, forbid_unknown_fields=True):
    """The requirements that a task must meet before its answer is accepted."""

    enforcement: Literal["hard", "warn"] = "hard"
    required_read_paths: tuple[Word, ...] = ()
    requires_mutation: bool = False
    required_changed_paths: tuple[Word, ...] = ()
    min_final_text_chars: Annotated[int, Meta(ge=0)] = 0
    reject_preparatory_final_text: bool = False
    checks: Annotated[tuple[Check, ...], Meta(max_length=20)] = ()


class VerificationReport(Data, frozen=True):
    ok: bool
    reasons: tuple[str, ...]
    enforcement: Literal["hard", "warn"]
    changed_paths: tuple[str, ...]
    read_paths: tuple[str, ...]
    mutation_tool_calls: int
    mutation_evidence: bool
    evidence_ids: tuple[str, ...] = ()
