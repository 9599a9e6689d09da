"""What a model's prompt cache needs and offers."""

import re
from dataclasses import dataclass
from typing import Literal

from pydantic_ai.models import Model

from ..options import sdk_of, speaks_chat

_LEAST_TOKENS = (
    (re.compile(r"claude-\w+-5[-.]5"), 512),
    (re.compile(r"claude-(haiku-4[-.]5|opus-4[-.][56])"), 4096),
    (re.compile(r"claude-3([-.]5)?-haiku"), 2048),
)
_CACHES_UNASKED = re.compile(r"(ft:)?(gpt-4o|gpt-4\.\d|gpt-[5-9]|chatgpt-|o\d)")
"""OpenAI's models that have a cache."""
_PREFILL_SECONDS = 1.0


@dataclass(frozen=True)
class CacheRules:
    style: Literal["anthropic", "openai", "automatic", "other"]
    """How it takes breakpoints. "automatic" takes none, and "other" takes them through pydantic-ai."""
    least_tokens: int
    """A shorter prefix is not cached."""
    lifetime: float
    """In seconds, from the last use."""
    lag: float
    """How many seconds after its stream opens a request's prefixes are taken to be cached."""


def cache_rules(model: Model) -> CacheRules | None:
    """None if the model is not known to have a prompt cache."""
    profile, sdk, name = model.profile, sdk_of(model), model.model_name
    if profile.get("supports_cache"):
        takes_openais = sdk == "openai" and profile.get("openai_supports_prompt_cache_breakpoints")
        style = "anthropic" if sdk == "anthropic" else "openai" if takes_openais else "other"
    elif sdk == "openai" and model.system == "openai" and _CACHES_UNASKED.match(name):
        style = "automatic"
    else:
        return None
    retention = profile.get("default_cache_retention")
    return CacheRules(
        style,
        next((tokens for names, tokens in _LEAST_TOKENS if names.search(name)), 1024),
        retention.total_seconds() if retention else 300,
        # The Responses API opens its stream before it has read the prompt.
        _PREFILL_SECONDS if sdk == "openai" and not speaks_chat(model) else 0,
    )
