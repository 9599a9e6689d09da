"""What a model's tokens and searches cost: by the user's prices, a gateway's report, or genai-prices."""

import functools
import math
import time
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal

from genai_prices import calc_price
from genai_prices.types import PriceCalculation
from msgspec.structs import replace
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from ...protocol.errors import Refusal
from ...protocol.settings import PriceEntry, Settings
from ...protocol.tasks import Price, Usage
from ...protocol.turns import Unpriced

_BATCH_SHARE = 0.5
"""What a batch costs, as a share of the direct rates, for a model in the price book."""
_HOUR_WRITE = 2 / 1.25
"""What Anthropic charges to cache for an hour, as a multiple of the usual rate for a write."""
_INPUT_KINDS = ("uncached", "read", "written")
_BAND_TOKENS = 8000
"""Rates rise at multiples of this much input. For a model with another step, an estimate errs high."""


def entry_for(book: Sequence[PriceEntry], name: str, day: date) -> PriceEntry | None:
    """The most specific entry wins, then the one that began last, then the one written last."""
    provider, _, model = name.partition(":")
    providers = ["*", "openai", provider] if provider == "openai-chat" else ["*", provider]
    fitting = [
        entry
        for entry in reversed(book)
        if entry.provider in providers
        and entry.model in ("*", model)
        and (entry.since or date.min) <= day < (entry.until or date.max)
    ]
    return max(
        fitting,
        key=lambda entry: (entry.model != "*", providers.index(entry.provider), entry.since or date.min),
        default=None,
    )


class Prices:
    """Prices the requests to one model, by the name that the user gave and not the name in its responses."""

    def __init__(self, name: str, model: Model, settings: Settings) -> None:
        self._name = name
        self._book = settings.prices
        self._currency = settings.cost_currency
        self._model_name = model.model_name
        self._warms_for_an_hour = model.system == "anthropic"
        self._seller = _seller_of(model)
        self._known_rates = functools.lru_cache(256)(self._rates)

    def vet(self) -> None:
        price = self.of(Usage.of(1, 1))
        if price and price.currency == self._currency:
            return
        provider, _, model = self._name.partition(":")
        problem = (
            f"is priced in {price.currency}, not in the `cost_currency` {self._currency}"
            if price
            else "has no known price"
        )
        raise Refusal(
            "UNPRICED_MODEL",
            f"{self._name} {problem}, so a cost limit cannot hold. Add a [[prices]] entry to callboard.toml "
            f'with provider = "{provider}", model = "{model}", currency = "{self._currency}" and the rates '
            "for a million tokens as input, output, cache_read and cache_write; or limit tokens instead.",
        )

    def of(
        self, usage: Usage, billed: Decimal | None = None, *, batch: bool = False, warming: bool = False
    ) -> Price | None:
        """The price of a response. `billed` is what a gateway, which picks the provider, says it charged.

        `warming` is for the direct request that warms the cache for a batch.
        """
        price = self._at_rates(usage, batch, warming)
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        if price and cached:
            uncached = self._at_rates(
                Usage.of(usage.input_tokens + cached, usage.output_tokens), batch, warming
            )
            price = Price(price.amount, price.currency, uncached and uncached.amount - price.amount)
        if price and usage.web_searches:
            fee = self._search_fee()
            price = None if fee is None else replace(price, amount=price.amount + usage.web_searches * fee)
        if billed is not None and not batch and math.isfinite(billed) and not self._entry():
            return Price(float(billed), "USD", price and price.cache_savings)
        return price

    def _at_rates(self, usage: Usage, batch: bool, warming: bool) -> Price | None:
        hour = warming and self._warms_for_an_hour
        if entry := self._entry():
            return _by_entry(entry, usage, _BATCH_SHARE if batch else 1, _HOUR_WRITE if hour else 1)
        if self._seller is None:
            return None
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        counts = RequestUsage(
            input_tokens=usage.input_tokens + read + written,
            output_tokens=usage.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=written if hour else 0,
        )
        context = {"processing": "batch"} if batch else None
        try:
            found = calc_price(counts, self._model_name, provider_id=self._seller, price_context=context)
        except (LookupError, ValueError):
            return None
        return Price(float(found.total_price), "USD")

    def _search_fee(self) -> float | None:
        """What one search costs, in the currency of the model's other rates. A batch does not lower it."""
        entry = self._entry()
        if entry and entry.web_search is not None:
            return entry.web_search / 1000
        return None if entry and entry.currency != "USD" else self._published_search_fee

    @functools.cached_property
    def _published_search_fee(self) -> float | None:
        if self._seller is None:
            return None
        counts = RequestUsage()
        vars(counts)["web_searches"] = 1
        with_one, without = (
            calc_price(each, self._model_name, provider_id=self._seller) for each in (counts, RequestUsage())
        )
        return float(with_one.total_price - without.total_price)

    @property
    def lacks_search_fee(self) -> bool:
        """Whether its tokens have a price and its searches have none, which a cost limit would miss."""
        return self._entry() is not None and self._search_fee() is None

    def fees(self, searches: int) -> float:
        """What so many searches cost, for a reservation."""
        return searches and searches * (self._search_fee() or 0)

    def why_unknown(self, usage: Usage | None) -> Unpriced:
        """The reason why a response has no price."""
        if usage is None:
            return "NO_USAGE"
        if usage.web_searches and self.lacks_search_fee:
            return "SEARCH_PRICE_UNKNOWN"
        uncached = Usage.of(usage.input_tokens, usage.output_tokens)
        return "CACHE_PRICE_UNKNOWN" if self.of(uncached) else "PROVIDER_MODEL_UNPRICED"

    def likely(self, input: int, output: int, *, batch: bool = False) -> float:
        """The likely cost in the `cost_currency`. It is 0 for an unpriced model, which has no cost limit."""
        return self._estimate("uncached", input, output, batch, False)

    def most(self, input: int, output: int, *, batch: bool = False, warming: bool = False) -> float:
        """The worst-case cost, with all input at the highest of the uncached and cache rates."""
        return max(self._estimate(kind, input, output, batch, warming) for kind in _INPUT_KINDS)

    def _estimate(self, kind: str, input: int, output: int, batch: bool, warming: bool) -> float:
        """The cost with all input of one kind. genai-prices is slow, so its rates are kept for a minute."""
        if self._entry():
            return self._cost(_all_input_as(kind, input, output), batch, warming)
        band = max(math.ceil(input / _BAND_TOKENS), 1) * _BAND_TOKENS
        fee, per_input, per_output = self._known_rates(kind, band, batch, warming, time.time() // 60)
        return fee + input * per_input + output * per_output

    def _rates(self, kind: str, band: int, batch: bool, warming: bool, _minute: float) -> tuple[float, ...]:
        """The cost of a request, an input token and an output token, when the input is `band` tokens."""
        fee, with_input, with_both = (
            self._cost(_all_input_as(kind, input, output), batch, warming)
            for input, output in ((0, 0), (band, 0), (band, band))
        )
        return fee, (with_input - fee) / band, (with_both - with_input) / band

    def _cost(self, usage: Usage, batch: bool, warming: bool = False) -> float:
        price = self._at_rates(usage, batch, warming)
        return price.amount if price and price.currency == self._currency else 0

    def _entry(self) -> PriceEntry | None:
        return entry_for(self._book, self._name, datetime.now(UTC).date())


def _all_input_as(kind: str, input: int, output: int) -> Usage:
    uncached, read, written = (input if each == kind else 0 for each in _INPUT_KINDS)
    return Usage.of(uncached, output, read, written)


def _by_entry(entry: PriceEntry, usage: Usage, share: float, write_factor: float) -> Price | None:
    total = 0.0
    for tokens, rate in (
        (usage.input_tokens, entry.input),
        (usage.output_tokens, entry.output),
        (usage.cache_read_tokens, entry.cache_read),
        (usage.cache_write_tokens * write_factor, entry.cache_write),
    ):
        if tokens:
            if rate is None:
                return None
            total += tokens * rate
    return Price(share * total / 1e6, entry.currency)


def _seller_of(model: Model) -> str | None:
    """The model's provider id in genai-prices, looked up by base URL and then by provider name."""
    for by_address in (True, False):
        try:
            found = _look_up(model, by_address)
        except (LookupError, ValueError):
            continue
        # An entry without rates would come to 0.
        if found.model_price.input_mtok is not None or model.model_name.endswith(":free"):
            return found.provider.id
    return None


def _look_up(model: Model, by_address: bool) -> PriceCalculation:
    # A few providers go by another name in genai-prices.
    alias: str | None = getattr(model, "_pricing_provider_stamp", None)
    if by_address and model.base_url and not alias:
        return calc_price(RequestUsage(), model.model_name, provider_api_url=model.base_url)
    return calc_price(RequestUsage(), model.model_name, provider_id=alias or model.system)
