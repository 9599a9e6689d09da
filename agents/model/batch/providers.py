"""Picks a model's batch API, or refuses a model that has none. It imports only that model's SDK."""

from pydantic_ai.models import Model

from ..endpoint import Endpoint
from ..options import sdk_of, speaks_chat
from ..stream import Wire
from .api import BatchApi
from .errors import unsupported


def batch_api(name: str, model: Model, endpoint: Endpoint, wire: Wire) -> BatchApi:
    if sdk_of(model) == "anthropic" and model.batch_max_requests:
        from .anthropic import AnthropicBatches

        return AnthropicBatches(name, model, endpoint, wire)
    if sdk_of(model) == "openai" and (
        model.system == "openai" if speaks_chat(model) else model.batch_max_requests
    ):
        from .openai import OpenAIBatches

        return OpenAIBatches(name, model, endpoint, wire)
    raise unsupported(name, "only anthropic:, openai: and openai-chat: models can")
