"""The options that `wf` calls take in Python, and the results that they give."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast

from ...protocol.base import Data, Json
from ...protocol.errors import suggest
from ...protocol.settings import Tier
from ...protocol.tasks import TaskStatus
from .errors import misuse


class CheckOptions(TypedDict):
    argv: Sequence[str]
    cwd: NotRequired[str]
    artifacts: NotRequired[Sequence[str]]
    timeout_ms: NotRequired[int]


class VerificationOptions(TypedDict, total=False):
    enforcement: Literal["hard", "warn"]
    required_read_paths: Sequence[str]
    requires_mutation: bool
    required_changed_paths: Sequence[str]
    min_final_text_chars: int
    reject_preparatory_final_text: bool
    checks: Sequence[CheckOptions]


class OtherTaskOptions(TypedDict, total=False):
    """All but `output_schema`, which decides the type of the result."""

    name: str
    """By default, the prompt's first line."""
    phase: str
    scope_summary: str
    constraints: Sequence[str]
    evidence_refs: Sequence[str]
    terse_result: bool
    agent_type: str
    subagent_type: str
    provider: str
    model: str
    model_hint: Tier
    effort: str
    max_tokens: int
    read_only: bool
    isolation: Literal["shared-cwd", "worktree"]
    worktree: str
    write_scopes: Sequence[str]
    verification: VerificationOptions
    tools: Sequence[str]
    disallowed_tools: Sequence[str]
    timeout_ms: float
    retries: int
    max_turns: int
    system: str
    temperature: float
    seed: int
    batch: bool
    images: Sequence[str]


class TaskOptions(OtherTaskOptions, total=False):
    output_schema: dict[str, Json] | type


_INNER: dict[str, type] = {"verification": VerificationOptions, "checks": CheckOptions}


def camel_case(given: Any, shape: type, what: str) -> Any:
    """Convert option names to the camelCase that the run reads. The run validates the values."""
    if isinstance(given, list | tuple):
        return [camel_case(each, shape, what) for each in cast("list[object]", given)]
    if not isinstance(given, Mapping):
        return given
    known, spelt = shape.__annotations__, dict[str, Any]()
    for key, value in cast("Mapping[str, Any]", given).items():
        if key not in known:
            raise misuse(f"{what} has no option {key!r}.{suggest(str(key), known)}")
        first, *rest = key.split("_")
        inner = camel_case(value, _INNER[key], f"`{key}`") if key in _INNER else value
        spelt[first + "".join(map(str.title, rest))] = inner
    return spelt


class TaskHandle(Data, frozen=True):
    task_id: str
    name: str


class TaskSnapshot(Data, frozen=True):
    task_id: str
    name: str
    status: Literal["running", TaskStatus]
    started_at: int | None = None
    ended_at: int | None = None
    phase: str | None = None
    child_id: str | None = None
    last_text: str | None = None
    final_text: str | None = None
    structured: Json = None


class Synthesis(Data, frozen=True):
    text: str


class Artifact(Data, frozen=True):
    name: str
    path: str


class CheckResult(Data, frozen=True):
    ok: bool
    status: Literal["completed", "failed", "timeout", "spawn-error"]
    exit_code: int | None
    stdout: str
    stderr: str
    evidence_id: str
    doubt: str | None = None
