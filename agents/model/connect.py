"""Builds a ready client from a model's name. This blocks for seconds, and sends no request."""

import os
import re
from importlib import import_module
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model, known_model_names
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.usage import RequestUsage

from ...protocol.errors import Refusal, suggest
from ...protocol.provider_keys import learn_agent_keys, learn_keys
from ...protocol.settings import Settings
from ...protocol.values import clip
from .client import ModelClient
from .endpoint import Endpoint
from .options import sdk_of
from .stream.http_client import ModelHttpClient
from .stream.preparing import prepare_less

_HOW_TO_NAME = (
    "Write PROVIDER:NAME, such as anthropic:claude-sonnet-5-5, deepseek:deepseek-flash or ollama:qwen3; "
    "for any OpenAI-compatible server, write openai-chat:NAME and set OPENAI_BASE_URL."
)


def connect(name: str, settings: Settings) -> ModelClient:
    try:
        model = _build(name)
    except ImportError as error:
        wanted = re.search(r"pydantic-ai-slim\[[\w,-]+\]", str(error))
        remedy = f"Run: pip install '{wanted[0]}'" if wanted else f"Install it: {error}"
        raise Refusal("MISSING_PACKAGE", f"{name} needs a package that is not installed. {remedy}") from None
    endpoint = Endpoint.of(model)
    if sdk_of(model) and not re.match(r"https?://[^/]", endpoint.url):
        raise _bad_url(name)
    _warm_up(model)
    prepare_less(model)
    return ModelClient(name, model, endpoint, settings)


def _build(name: str) -> Model:
    provider, _, model_name = name.partition(":")
    if not model_name.strip():
        raise _unknown(name)
    try:
        variables = infer_provider_class(provider).credential_env_vars
    except (ValueError, UserError):
        raise _unknown(name) from None
    # Register API keys for redaction again: they may be newly set, or in variables that we do not list.
    learn_keys(os.environ)
    learn_agent_keys({variable: os.environ.get(variable, "") for variable in variables})
    for variable in variables:
        key = os.environ.get(variable, "")
        # Such a key cannot go in a header, and the HTTP library's error would reveal it.
        if not (key.isascii() and key.isprintable() and key == key.strip()):
            cause = f"{variable} holds a space, a line break or another character that no key has"
            raise Refusal("MISSING_KEY", f"{name} cannot be used: {cause}. Set it again.")
    try:
        model = infer_model(name)
        if sdk_of(model):
            # Only a built model says which SDK it uses, and so whether it can take our HTTP client.
            model = infer_model(name, _with_our_http_client)
    except ImportError:
        raise
    except Exception as error:
        raise _not_set_up(name, error) from None
    if not model.profile.get("supports_text_output", True):
        raise _unknown(name)
    return model


def _with_our_http_client(provider: str) -> Provider[Any]:
    if provider.startswith("gateway/"):
        gateway = import_module("pydantic_ai.providers.gateway")
        return gateway.gateway_provider(provider.removeprefix("gateway/"), http_client=ModelHttpClient())
    build: Any = infer_provider_class(provider)
    return build(http_client=ModelHttpClient())


def _unknown(name: str) -> Refusal:
    known = known_model_names()
    if f"anthropic:{name}" in known or name.startswith("claude-"):
        hint = f" Did you mean 'anthropic:{name}'?"
    else:
        served = [each for each in known if each.partition(":")[2] == name and "/" not in each]
        hint = f" Did you mean '{served[0]}'?" if served else ""
    if ":" in name:
        hint = suggest(name.partition(":")[0], {each.partition(":")[0] for each in known if ":" in each})
    return Refusal("UNKNOWN_MODEL", f"{clip(name, 200)!r} is not the name of a model.{hint} {_HOW_TO_NAME}")


def _bad_url(name: str) -> Refusal:
    remedy = "Set the provider's base URL variable to one such as http://localhost:8080/v1, or unset it."
    return Refusal("BAD_BASE_URL", f"The address of the server for {name} is not an HTTP URL. {remedy}")


def _not_set_up(name: str, error: Exception) -> Refusal:
    """Turn a set-up error into a refusal. Its advice is for Python callers, so keep only the variable."""
    if str(error).startswith("Unknown model"):
        return _unknown(name)
    if type(error).__name__ == "InvalidURL":
        return _bad_url(name)
    if variable := re.search(r"\b[A-Z][A-Z0-9]*(_[A-Z0-9]+)+\b", str(error)):
        return Refusal("MISSING_KEY", f"{name} needs the environment variable {variable[0]}. Set it.")
    return Refusal("MISSING_KEY", f"{name} is not set up: {' '.join(str(error).split())}")


def _warm_up(model: Model) -> None:
    """Load now what the libraries would load during the first request, on the loop."""
    import_module("anyio._backends._asyncio")
    RequestUsage.extract({}, provider=model.system, provider_url=model.base_url or "", provider_fallback="")
    sdk_client: Any = model.provider.client if model.provider else None
    match sdk_of(model):
        case "openai" if type(model).__name__.endswith("ResponsesModel"):
            _ = sdk_client.responses
        case "openai":
            _ = sdk_client.chat.completions
        case "anthropic":
            _ = sdk_client.beta.messages
        case None:
            pass
