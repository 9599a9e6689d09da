"""One model, its connections and what has been learnt about it, shared by every task that names it."""

from functools import cached_property

from pydantic_ai.models import Model

from ...protocol.settings import Settings
from ...protocol.tasks import Setup, Usage
from .batch.api import BatchApi
from .batch.providers import batch_api
from .caching.plan import FollowUps
from .caching.rules import cache_rules
from .context import ContextWindow
from .endpoint import Endpoint
from .options import on_unknown_server, sdk_of, settings_for, vet_tools
from .prices import Prices
from .stream import Exchange, Wire
from .token_estimate import Gauge


class ModelClient:
    def __init__(self, name: str, model: Model, endpoint: Endpoint, settings: Settings) -> None:
        self.name = name
        self.model = model
        self.endpoint = endpoint
        listed = name in settings.unopened_think or model.model_name in settings.unopened_think
        self.wire = Wire(model, settings.stream_idle_seconds, unopened_think=listed)
        self.prices = Prices(name, model, settings)
        self.gauge = Gauge()
        self.cache_rules = cache_rules(model)
        self.follow_ups = FollowUps()
        windows = settings.context_windows
        self.window = windows.get(name) or windows.get(model.model_name) or model.context_window
        """The size of the context window in tokens, if it is known."""
        self.rejected_schemas: set[bytes] = set()
        text_only = name in settings.text_only_models or model.model_name in settings.text_only_models
        self.sees = not text_only and model.profile.get("supports_image_input", True)
        """Whether it takes images, as far as is known. Its server's refusal turns this off."""

    @cached_property
    def batches(self) -> BatchApi:
        """The provider's batch API. It is a `Refusal` to ask for one that does not exist."""
        return batch_api(self.name, self.model, self.endpoint, self.wire)

    def vet(self, setup: Setup) -> None:
        settings_for(self.model, setup, has_tools=setup.tools != ())
        if setup.tools != ():
            vet_tools(self.model, self.name)

    def warnings(self, exchange: Exchange, context: ContextWindow, usage: Usage | None) -> list[str]:
        """Warnings about a request that succeeded. Call it before the response is added to `context`."""
        found = [
            f"{self.name} does not take `{option}`, so its tasks ran without it."
            for option in exchange.unsent
        ]
        may_cut = self.model.system == "ollama" or on_unknown_server(self.model)
        if usage and may_cut and context.seems_cut(usage):
            found.append(
                f"{self.name} counted far less input than it was sent, so its server has probably cut the"
                " conversation to fit its context window. For Ollama, start it with a higher"
                " OLLAMA_CONTEXT_LENGTH (or num_ctx), and give that size in `context_windows`."
            )
        return found

    def narrow_window(self, tokens: int) -> None:
        self.window = min(self.window or tokens, tokens)

    async def close(self) -> None:
        if sdk_of(self.model) and self.model.provider:
            await self.model.provider.client.close()
        # Leaving the model's context is what closes an HTTP client that its provider made.
        async with self.model:
            pass
