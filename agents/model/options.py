"""From a task's options to a model's settings. An option is honoured or refused, never dropped."""

import re
from typing import Any, Literal, cast

from pydantic_ai.models import Model, known_model_names
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP
from pydantic_ai.settings import ModelSettings

from ...protocol.base import Json
from ...protocol.errors import Refusal
from ...protocol.tasks import EFFORTS, Setup

ANTHROPIC_MAX_TOKENS = 20_000
"""The default `max_tokens`, which Anthropic's API requires."""
_ROOM_AFTER_THINKING = 4096
_CAPS_WITH_THINKING = {"medium": 24_000, "high": 32_000, "xhigh": 48_000, "max": 64_000}
"""Response caps by effort, for models whose reasoning has no budget and counts as part of the response."""
_OPENAI_NAME = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt-|o\d)")
_LARGEST_RESPONSES = {
    "gpt-3.5": 4096,
    "gpt-4-": 4096,
    "gpt-4o-2024-05": 4096,
    "gpt-4o": 16_384,
    "gpt-4.1": 32_768,
    "claude-3-haiku": 4096,
    "claude-3-opus": 4096,
    "claude-3-5": 8192,
    "deepseek-chat": 8192,
}
"""Output limits by name prefix, for models that reject a higher one and whose profiles do not say so."""
_LEAST_THINKING_BUDGET = 1024
_WITHOUT_REASONING = (
    "gpt-3",
    "gpt-4",
    "chatgpt-4",
    "claude-3-haiku",
    "claude-3-opus",
    "claude-3-5",
    "deepseek-chat",
)


def sdk_of(model: Model) -> Literal["openai", "anthropic"] | None:
    """Which SDK the model uses. It compares class names, since `isinstance` would import both SDKs."""
    classes = {cls.__name__ for cls in type(model).__mro__}
    if classes & {"OpenAIChatModel", "OpenAIResponsesModel"}:
        return "openai"
    return "anthropic" if "AnthropicModel" in classes else None


def speaks_chat(model: Model) -> bool:
    """Whether it is reached over OpenAI's Chat Completions API, or a copy of it."""
    return any(cls.__name__ == "OpenAIChatModel" for cls in type(model).__mro__)


def on_unknown_server(model: Model) -> bool:
    """Whether `openai-chat:` names a model that is not OpenAI's, so that any server may be behind it."""
    return speaks_chat(model) and is_an_imitation(model)


def is_an_imitation(model: Model) -> bool:
    """Whether another server offers its own model through OpenAI's or Anthropic's API."""
    url, name = model.base_url or "", model.model_name
    if model.system == "anthropic":
        return "//api.anthropic.com" not in url and "claude" not in name
    return model.system == "openai" and "//api.openai.com/" not in url and not _OPENAI_NAME.match(name)


def vet_tools(model: Model, name: str) -> None:
    if _tools_exclude_reasoning(model) and _profile(model).get("thinking_enabled_by_default"):
        raise Refusal(
            "TOOLS_UNSUPPORTED",
            f"{name} cannot call tools over the Chat Completions API. Use openai:{model.model_name}.",
        )


def _tools_exclude_reasoning(model: Model) -> bool:
    flagged = _profile(model).get("openai_chat_function_tools_require_reasoning_off")
    return speaks_chat(model) and bool(flagged)


def settings_for(model: Model, setup: Setup, *, has_tools: bool, cap: int | None = None) -> ModelSettings:
    settings: dict[str, object] = {}
    if setup.effort is not None:
        settings[_effort_setting(model, setup, has_tools)] = setup.effort
    if setup.temperature is not None:
        settings["temperature"] = setup.temperature
    if setup.seed is not None:
        settings["seed"] = setup.seed
    if cap is not None:
        settings["max_tokens"] = cap
    elif sdk_of(model) == "anthropic":
        # High effort keeps pydantic-ai's default, the model's maximum. So do old models, where that is low.
        old = _profile(model).get("anthropic_rejects_max_tokens_beyond_context_window")
        if not old and setup.effort not in ("high", "xhigh", "max"):
            settings["max_tokens"] = ANTHROPIC_MAX_TOKENS
    return cast(ModelSettings, settings)


def largest_response(model: Model) -> int | None:
    if isinstance(known := _profile(model).get("anthropic_max_output_tokens"), int):
        return known
    return next(
        (most for start, most in _LARGEST_RESPONSES.items() if model.model_name.startswith(start)), None
    )


def default_cap(model: Model, setup: Setup, wanted: int, window: int | None) -> int:
    """The limit on a response under a budget, if the task sets none."""
    if setup.effort and not _has_thinking_budget(model):
        wanted = max(wanted, _CAPS_WITH_THINKING.get(setup.effort, 0))
    if window:
        # Some servers reject a request whose input and limit together exceed the window.
        wanted = min(wanted, max(window // 2, 1))
    if setup.effort and _has_thinking_budget(model):
        budgets = cast("dict[object, int]", ANTHROPIC_THINKING_BUDGET_MAP)
        wanted = max(wanted, budgets[setup.effort] + _ROOM_AFTER_THINKING)
    return min(wanted, largest_response(model) or wanted)


def cap_for_long_thinking(usual: int) -> int:
    return max(usual, min(4 * usual, _CAPS_WITH_THINKING["max"]))


def _has_thinking_budget(model: Model) -> bool:
    return sdk_of(model) == "anthropic" and not _profile(model).get("anthropic_supports_adaptive_thinking")


def can_enforce(model: Model, schema: Json) -> bool:
    """Whether the provider can hold a response to this schema without losing data."""
    if not model.profile.get("supports_json_schema_output") or type(schema) is not dict:
        return False
    return not _has_open_object(schema)


def _has_open_object(node: Any) -> bool:
    """Whether the schema allows arbitrary keys. Providers forbid those, so it would come back empty."""
    if isinstance(node, list):
        return any(_has_open_object(item) for item in cast("list[Any]", node))
    if not isinstance(node, dict):
        return False
    schema = cast("dict[str, Any]", node)
    if "patternProperties" in schema or schema.get("additionalProperties", False) is not False:
        return True
    kind = schema.get("type")
    if (kind == "object" or (isinstance(kind, list) and "object" in kind)) and not schema.get("properties"):
        return True
    return any(_has_open_object(item) for item in schema.values())


def _effort_setting(model: Model, setup: Setup, has_tools: bool) -> str:
    """The name of the setting that takes the effort to the provider."""

    def refusal(reason: str) -> Refusal:
        return Refusal(
            "EFFORT_UNSUPPORTED", f"{setup.model} cannot take the effort '{setup.effort}': {reason}."
        )

    profile, sdk = _profile(model), sdk_of(model)
    cannot_reason = "it has no such control. Remove the effort, or use a reasoning model"
    if setup.effort not in EFFORTS:
        raise refusal(f"the levels are {', '.join(EFFORTS)}")
    if model.model_name.startswith(_WITHOUT_REASONING) or profile.get("openai_reasoning_efforts") == set():
        raise refusal(cannot_reason)
    if not (profile.get("supports_thinking") or profile.get("thinking_always_enabled")):
        # pydantic-ai would drop `thinking` silently. If it does not know the model, the server can judge.
        if sdk == "openai" and f"{model.system}:{model.model_name}" not in known_model_names():
            return "openai_reasoning_effort"
        raise refusal(cannot_reason)
    if has_tools and _tools_exclude_reasoning(model):
        raise refusal(f"it cannot both reason and call tools over this API. Use openai:{model.model_name}")
    if (
        _has_thinking_budget(model)
        and setup.max_tokens is not None
        and setup.max_tokens <= _LEAST_THINKING_BUDGET
    ):
        raise refusal(f"thinking needs a `maxTokens` above {_LEAST_THINKING_BUDGET}")
    return "thinking"


def _profile(model: Model) -> dict[str, object]:
    """The model's profile as a plain dict, since each provider adds keys of its own."""
    return cast("dict[str, object]", model.profile)
