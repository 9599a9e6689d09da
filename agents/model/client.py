"""One model, its connections and what has been learnt about it, shared by every task that names it."""

from pydantic_ai.models import Model

from ...protocol.settings import Settings
from ...protocol.tasks import Setup
from .endpoint import Endpoint
from .gauge import Gauge
from .options import settings_for
from .prices import Prices
from .wire import Wire


class Client:
    def __init__(self, name: str, model: Model, endpoint: Endpoint, settings: Settings) -> None:
        self.name = name
        self.model = model
        self.endpoint = endpoint
        self.wire = Wire(model, settings.stream_idle_seconds)
        self.prices = Prices(name, model, settings)
        self.gauge = Gauge()
        windows = settings.context_windows
        self.window = windows.get(name) or windows.get(model.model_name) or model.context_window
        """In tokens, if it is known."""
        self.rejected_schemas: set[bytes] = set()

    def vet(self, setup: Setup) -> None:
        settings_for(self.model, setup, has_tools=setup.tools != ())

    def narrow_window(self, tokens: int) -> None:
        self.window = min(self.window or tokens, tokens)

    async def close(self) -> None:
        # Leaving the model's context is what closes the HTTP client that its provider made.
        async with self.model:
            pass
