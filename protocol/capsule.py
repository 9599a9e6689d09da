"""The `dsh.workflow` v1 capsule: a script with its manifest, as one strict JSON object."""

from typing import Annotated, Literal, TypeAlias, get_args

import msgspec
from msgspec import UNSET, Meta, UnsetType

from .base import Data, Json
from .errors import BadInput, problem_and_place
from .limits import MAX_DEPTH
from .settings import Tier
from .values import clip

Pattern: TypeAlias = Literal[
    "classify-and-act",
    "fan-out-and-synthesize",
    "adversarial-verification",
    "generate-and-filter",
    "tournament",
    "loop-until-done",
]
PATTERNS: tuple[Pattern, ...] = get_args(Pattern)
SUFFIX = ".workflow.json"
NAME = r"^[a-z][a-z0-9-]{0,63}\Z"
NAME_RULE = "1 to 64 of a-z, 0-9 and -, with a letter first"
NO_LIMIT = 2**53 - 1
"""As a maximum in a manifest, it leaves the limit to the host."""
NO_PHASES = ("main",)
"""The capsule format requires a phase, so a script that declares none is saved with this one."""

Text: TypeAlias = Annotated[str, Meta(pattern=r"\S")]
Texts: TypeAlias = tuple[Text, ...]
Positive: TypeAlias = Annotated[int, Meta(ge=1, le=NO_LIMIT)]


class Strict(Data, frozen=True, forbid_unknown_fields=True):
    """Base of capsule sections: unknown fields are refused, and optional ones may be absent but not null."""


class Manifest(Strict, frozen=True):
    name: Annotated[str, Meta(pattern=NAME)]
    description: Text
    phases: Annotated[Texts, Meta(min_length=1)]
    read_only: bool
    max_agents: Positive
    max_concurrency: Positive
    patterns: Annotated[tuple[Pattern, ...], Meta(min_length=1)]
    planned_agents: Positive | UnsetType = UNSET
    token_budget: Positive | UnsetType = UNSET
    may_use_worktree: bool | UnsetType = UNSET
    input_schema: dict[str, Json] | UnsetType = UNSET


class CapsuleIntent(Strict, frozen=True):
    task_class: Text
    original_request: Text | UnsetType = UNSET
    patterns: Texts | UnsetType = UNSET
    reusable_for: Texts | UnsetType = UNSET
    not_for: Texts | UnsetType = UNSET


class Inputs(Strict, frozen=True):
    description: Text
    examples: tuple[Json, ...] | UnsetType = UNSET


class Requires(Strict, frozen=True):
    environment: tuple[Literal["git-repo", "worktree-capable"], ...] | UnsetType = UNSET
    tools: Texts | UnsetType = UNSET
    mcp: Texts | UnsetType = UNSET
    skills: Texts | UnsetType = UNSET
    model_tiers: tuple[Tier, ...] | UnsetType = UNSET
    user_interaction: bool | UnsetType = UNSET


class Provenance(Strict, frozen=True):
    created_at: Text
    dsh_version: Text
    plugin_version: Text
    from_run_id: Text | UnsetType = UNSET
    from_workflow_name: Text | UnsetType = UNSET
    revision_of: Text | UnsetType = UNSET
    replaces_workflow_name: Text | UnsetType = UNSET


class Wrapper(Strict, frozen=True):
    """A capsule's metadata: its sections other than the source and the format versions."""

    manifest: Manifest
    intent: CapsuleIntent | UnsetType = UNSET
    inputs: Inputs | UnsetType = UNSET
    requires: Requires | UnsetType = UNSET
    provenance: Provenance | UnsetType = UNSET


class Capsule(Wrapper, frozen=True, kw_only=True):
    format: Literal["dsh.workflow"]
    version: Literal[1]
    workflow_api_version: Literal[1]
    min_dsh_version: Text
    source: Text

    @staticmethod
    def of(wrapper: Wrapper, source: str) -> "Capsule":
        return Capsule(
            *msgspec.structs.astuple(wrapper),
            format="dsh.workflow",
            version=1,
            workflow_api_version=1,
            min_dsh_version="0.1.0",
            source=source,
        )

    @property
    def wrapper(self) -> Wrapper:
        return Wrapper(self.manifest, self.intent, self.inputs, self.requires, self.provenance)


def read_capsule(data: Json, shown: str) -> Capsule:
    """Validate a capsule, or raise `BadInput` naming the bad field. `shown` is the file name in errors."""
    capsule = _convert(data, Capsule, shown)
    assert isinstance(capsule, Capsule)
    return capsule


def read_wrapper(data: Json, shown: str) -> Wrapper:
    return _convert(data, Wrapper, shown)


def _convert(data: Json, kind: type[Wrapper], shown: str) -> Wrapper:
    try:
        wrapper = msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        problem, place = problem_and_place(error)
        problem = problem.replace(f"text that matches {NAME!r}", NAME_RULE)
        raise _bad(shown, place, problem) from None
    manifest = wrapper.manifest
    for place, count in (
        ("plannedAgents", manifest.planned_agents),
        ("maxConcurrency", manifest.max_concurrency),
    ):
        if count and count > manifest.max_agents:
            raise _bad(shown, f"manifest.{place}", f"{count} is above maxAgents, {manifest.max_agents}")
    if manifest.input_schema is not UNSET:
        json_schema(manifest.input_schema, shown)
    return wrapper


def _bad(shown: str, place: str, problem: str) -> BadInput:
    return BadInput(
        "BAD_CAPSULE", f"{shown}: {f'{clip(place, 200)}: ' if place else ''}{clip(problem, 300)}."
    )


class _Node(Strict, frozen=True, tag_field="type"):
    pass


class _Object(_Node, frozen=True, tag="object"):
    properties: dict[str, Json] | UnsetType = UNSET
    required: tuple[str, ...] = ()
    additional_properties: bool = True


class _Array(_Node, frozen=True, tag="array"):
    items: Json


class _Scalar(_Node, frozen=True):
    const: str | float | int | bool | UnsetType = UNSET


class _String(_Scalar, frozen=True, tag="string"):
    enum: Annotated[tuple[str, ...], Meta(min_length=1)] | UnsetType = UNSET


class _Number(_Scalar, frozen=True, tag="number"):
    pass


class _Integer(_Scalar, frozen=True, tag="integer"):
    pass


class _Boolean(_Scalar, frozen=True, tag="boolean"):
    pass


class _Anything(_Scalar, frozen=True, tag="json"):
    pass


_AnyNode: TypeAlias = _Object | _Array | _String | _Number | _Integer | _Boolean | _Anything


def json_schema(node: Json, shown: str = "", place: str = "manifest.inputSchema", depth: int = 0) -> Json:
    """Convert a manifest's `inputSchema`, which has a dialect of its own, to JSON Schema."""
    if depth > MAX_DEPTH // 4:
        raise _bad(shown, place, f"the schema is nested more than {MAX_DEPTH // 4} deep")
    try:
        read: _AnyNode = msgspec.convert(node, _AnyNode)
    except msgspec.ValidationError as error:
        problem, inner = problem_and_place(error)
        raise _bad(shown, f"{place}.{inner}" if inner else place, problem) from None
    schema: dict[str, Json] = dict(node)
    match read:
        case _Object(properties, required):
            for name in set(required) - set(properties or ()):
                raise _bad(shown, f"{place}.required", f"'{name}' is not one of its properties")
            schema["properties"] = {
                name: json_schema(inner, shown, f"{place}.properties.{name}", depth + 1)
                for name, inner in (properties or {}).items()
            }
        case _Array(items):
            schema["items"] = json_schema(items, shown, f"{place}.items", depth + 1)
        case _String() if read.enum:
            schema.pop("const", None)
        case _Anything():
            del schema["type"]
        case _:
            pass
    return schema
