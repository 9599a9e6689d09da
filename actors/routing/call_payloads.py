"""Parses and validates the payloads of a script's calls. Any error is a `Refusal`."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import UNSET, Meta

from ...protocol.base import Data, Json
from ...protocol.errors import Refusal, problem_and_place, suggest
from ...protocol.evidence import Check, Verification
from ...protocol.limits import MAX_IMAGES
from ...protocol.settings import Tier
from ...protocol.values import as_text, clip

T = TypeVar("T")
Text: TypeAlias = Annotated[str, Meta(pattern=r"\S")]

_NOT_AVAILABLE = {
    "target": "`target` is not supported: every task gets a fresh child. Use `agentType` to pick an agent.",
}
# `agent()`'s option names, mapped to the fields of a task.
_DIALECT = {"label": "name", "schema": "outputSchema", "allowedTools": "tools"}
# See `Launch.task_controls`.
_CONTROLS = ("timeoutMs", "retries", "maxTurns", "system", "temperature", "seed", "batch", "images")
# A comma inside brackets, as in `Bash(git diff, git log)`, separates nothing.
_LISTED = re.compile(r"(?:\([^)]*+\)?|[^,(]++)++")


class TaskRequest(Data, frozen=True):
    name: Text
    prompt: Text
    phase: Text | None = None
    scope_summary: Text | None = None
    constraints: tuple[Text, ...] = ()
    evidence_refs: tuple[Text, ...] = ()
    terse_result: bool = False
    agent_type: Text | None = None
    subagent_type: Text | None = None
    provider: Text | None = None
    model: Text | None = None
    model_hint: Tier | None = None
    effort: Text | None = None
    max_tokens: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    read_only: bool | None = None
    isolation: Literal["shared-cwd", "worktree"] | None = None
    worktree: Text | None = None
    write_scopes: tuple[Text, ...] | None = None
    verification: Verification | None = None
    tools: tuple[Text, ...] | None = None
    disallowed_tools: tuple[Text, ...] = ()
    output_schema: dict[str, Json] | None = None
    timeout_ms: Annotated[float, Meta(gt=0, le=2**53)] | None = None
    retries: Annotated[int, Meta(ge=0, le=2**53)] = 0
    max_turns: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    system: str | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    seed: Annotated[int, Meta(ge=-(2**53), le=2**53)] | None = None
    batch: bool | None = None
    images: Annotated[tuple[Text, ...], Meta(max_length=MAX_IMAGES)] = ()


_FIELDS = frozenset(TaskRequest.__struct_encode_fields__)


class AgentCall(Data, frozen=True):
    prompt: Json = None
    options: dict[str, Json] | None = None


class TaskCall(Data, frozen=True):
    task_id: str


class WaitCall(TaskCall, frozen=True):
    timeout_ms: float | None = None


class SendCall(TaskCall, frozen=True):
    content: Text


class StopCall(TaskCall, frozen=True):
    reason: Text


class LoadCall(Data, frozen=True):
    name: Text | None = None
    script_path: Text | None = None


class CheckArgsCall(Data, frozen=True):
    name: Text
    schema: dict[str, Json]
    args: Json = UNSET


class ArtifactCall(Data, frozen=True):
    name: Text
    value: Json = None


class AskCall(Data, frozen=True):
    question: Text
    schema: dict[str, Json] | None = None
    timeout_ms: Annotated[float, Meta(gt=0, le=366 * 86_400_000)] | None = None
    default: Json = UNSET


class CheckCall(Check, frozen=True):
    worktree: Text | None = None


class ReadFileCall(Data, frozen=True):
    path: Text


def read(op: str, payload: Json, kind: type[T]) -> T:
    try:
        return msgspec.convert(payload, kind)
    except msgspec.ValidationError as error:
        problem, place = problem_and_place(error)
        place = f" for `{place}`" if place else ""
        raise Refusal("BAD_CALL", f"{op}(): bad value{place}: {clip(problem, 300)}.") from None


def read_task(op: str, payload: Json) -> TaskRequest:
    """Parse the task of `runAgent` or `spawnAgent`. An unknown field is refused."""
    fields = _present(read(op, payload, dict[str, Json]))
    for key in fields.keys() - _FIELDS:
        hint = f" Use '{_DIALECT[key]}'." if key in _DIALECT else suggest(key, _FIELDS)
        raise Refusal("BAD_CALL", f"{op}(): unknown field '{clip(key, 80)}'.{hint}")
    return read(op, fields, TaskRequest)


def read_check(payload: Json) -> CheckCall:
    given = read("check", payload, dict[str, Json])
    return read("check", {key: value for key, value in given.items() if value is not None}, CheckCall)


def read_agent(payload: Json, warn: Callable[[str], None], controls: bool) -> TaskRequest:
    """Parse `agent(prompt, options)` leniently: an unknown option is only a warning."""
    call = read("agent", payload, AgentCall)
    fields: dict[str, Any] = {}
    for key, value in _present(call.options or {}).items():
        name = _DIALECT.get(key, key)
        if name not in _FIELDS or name == "prompt":
            hint = suggest(key, [*_FIELDS, *_DIALECT])
            warn(f"agent() has no option '{clip(key, 80)}', so it has no effect.{hint}")
        elif name in _CONTROLS and not controls:
            warn(f"This run began before agent() had '{name}', so it has no effect here. A rerun applies it.")
        elif isinstance(value, str) and not value.strip():
            continue
        elif name in ("name", "phase"):
            fields[name] = as_text(value)
        elif name == "images" and isinstance(value, str):
            fields[name] = [value]
        elif name in ("tools", "disallowedTools") and isinstance(value, str):
            fields[name] = [tool.strip() for tool in _LISTED.findall(value) if tool.strip()]
        else:
            fields[name] = value
    fields["prompt"] = prompt = call.prompt
    if "name" not in fields:
        fields["name"] = default_name(prompt if isinstance(prompt, str) else "")
    return read("agent", fields, TaskRequest)


def default_name(prompt: str) -> str:
    """The name of a task with no label: the start of its prompt's first line."""
    return clip(prompt.lstrip()[:200].partition("\n")[0].strip(), 60) or "agent"


def _present(fields: dict[str, Json]) -> dict[str, Json]:
    present = {key: value for key, value in fields.items() if value is not None}
    for key in present.keys() & _NOT_AVAILABLE.keys():
        raise Refusal("NOT_AVAILABLE", _NOT_AVAILABLE[key])
    return present


def compose_prompt(request: TaskRequest, task_exists: Callable[[str], bool]) -> tuple[str, int]:
    """Return the child's full prompt, and the offset at which to insert a note about its worktree."""
    for reference in request.evidence_refs:
        kind, _, rest = reference.partition(":")
        if kind not in ("file", "diff", "finding", "task_id") or not rest.strip():
            raise Refusal(
                "BAD_REFERENCE",
                f"evidenceRefs: '{clip(reference, 80)}' must be file:, diff:, finding: or task_id: and text.",
            )
        if kind == "task_id" and not task_exists(rest.strip()):
            raise Refusal("BAD_REFERENCE", f"evidenceRefs: this run has no task '{clip(rest, 80)}'.")
    parts = [request.prompt]
    if request.scope_summary:
        parts.append(f"Scope: {request.scope_summary}")
    for title, lines in (("Constraints", request.constraints), ("References", request.evidence_refs)):
        if lines:
            parts.append("\n- ".join([f"{title}:", *lines]))
    body = "\n\n".join(parts)
    return body + ("\n\nKeep your final answer brief." if request.terse_result else ""), len(body)
