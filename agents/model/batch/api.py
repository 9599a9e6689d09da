"""What the providers' batch APIs share: encoding, failed calls, downloads, and finding a lost batch.

A request is encoded by preparing the direct one and withholding it, so the two cannot drift apart.
pydantic-ai decodes results. Its other batch methods hold a whole batch in memory, and cannot list or label
one, so the calls go through the provider's SDK.
"""

import asyncio
import contextlib
import hashlib
import json
import tempfile
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncGenerator, Container, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import IO, Any, Literal, TypeVar

import httpx2
import msgspec
from pydantic_ai.exceptions import ModelAPIError, ModelConnectionError, ModelHTTPError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from ....protocol.batches.port import BatchUndecided
from ....protocol.tasks import Usage
from ....protocol.turns import Failed
from .. import failures
from ..endpoint import Endpoint
from ..sdk_warnings import quietly
from ..stream import Exchange, Wire
from ..transcript import usage_of
from .errors import Action, BatchError, classify, unsupported
from .jsonl import read_lines
from .records import BatchIntent, BatchItem, BatchProgress, Encoded, Found
from .warming import Body

T = TypeVar("T")

LISTING_LAG_SECONDS = 10
"""How long a batch may stay unlisted after the provider has finished creating it."""
_PROVIDERS_OWN_ERRORS = 500, 503, 529
"""After one of these, unlike a gateway's 502 or 504, the provider is no longer at work on the call."""
_CREATE_SECONDS = 1800
"""The longest that creating a batch may take, which bounds the search for a lost one."""
_CLOCK_ERROR_SECONDS = 300
_GROUP_HEADER = "anthropic-beta"
"""The one header that can differ between requests. A batch has one value for them all."""
_VET_SECONDS = 5
_DOWNLOADS = 3
_LEAST_CACHED_BYTES = 2048
"""No model caches fewer than 512 tokens."""
_ENVELOPE_BYTES = 160
"""Enough for a custom id and the rest of what either provider wraps a request in."""


@dataclass(frozen=True)
class Listed:
    id: str
    created: float
    """In seconds since the epoch, by the provider's clock."""
    progress: BatchProgress
    token: str | None = None


@dataclass
class _Search:
    call_ended: bool = False
    """Whether the provider answered the call that was to create the batch."""
    began: float = field(default_factory=time.monotonic)
    foreign: set[str] = field(default_factory=set[str])

    def has_waited_for(self, intent: BatchIntent) -> bool:
        """Whether the batch would be listed by now. A call outlives its caller, and a large one is slow."""
        lags = 1 if self.call_ended else min(3 + intent.count / 500, 60)
        return (
            time.monotonic() - self.began >= lags * LISTING_LAG_SECONDS
            or time.time() - intent.at_ms / 1000 > _CREATE_SECONDS + _CLOCK_ERROR_SECONDS
        )


class BatchApi(ABC):
    """One model's batches. A call that fails raises `BatchError`, and is never retried here."""

    max_requests: int
    max_bytes: int
    """The limit on the sum of `Encoded.size` in one batch."""

    def __init__(self, name: str, model: Model, endpoint: Endpoint, wire: Wire) -> None:
        assert model.provider
        self._name = name
        self._model = model
        self._endpoint = endpoint
        self._wire = wire
        self._sdk: Any = model.provider.client
        self._searches: dict[str, _Search] = {}
        self._short_downloads = Counter[str]()
        self._vetting = asyncio.Lock()
        self._served: bool | None = None
        self._clock_lead = 0.0
        """How far the provider's clock is ahead of ours."""

    async def encode(
        self, messages: Sequence[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> Encoded:
        """The request that `Wire.request` would send, but not streamed. It raises what that would."""
        exchange = Exchange(withhold=True)
        try:
            await self._wire.request(messages, settings, parameters, exchange)
        except Exception:
            if exchange.withheld is None:
                raise
        request = exchange.withheld
        assert request
        fields = msgspec.json.decode(request.content, type=dict[str, msgspec.Raw])
        body = msgspec.json.encode({k: v for k, v in fields.items() if k not in ("stream", "stream_options")})
        group = request.headers.get(_GROUP_HEADER, "")
        return Encoded(group, body, len(body) + _ENVELOPE_BYTES, exchange.unsent, tuple(self._warmers(body)))

    async def warm(self, group: str, body: bytes, prefix: str) -> Usage | None:
        """Write one of an encoded request's `prefixes` to the prompt cache, with a direct request."""
        path, _ = self._direct_route
        headers = {"content-type": "application/json"} | self._headers(group)
        content = self._warmers(body)[prefix]
        reply = await self._call("warm", "post", path, Body, content=content, options={"headers": headers})
        return self._usage_in(reply)

    def usage(self, item: BatchItem) -> Usage | None:
        """What a result says that it used, even if it cannot be decoded."""
        return self._usage_in(json.loads(item.body)) if item.body else None

    def _usage_in(self, reply: Body) -> Usage | None:
        model, (_, flavor) = self._model, self._direct_route
        with quietly():
            usage = RequestUsage.extract(
                reply,
                provider=model.system,
                provider_url="",
                provider_fallback=model.system,
                api_flavor=flavor,
            )
        return usage_of(ModelResponse([], usage=usage))

    def decode(self, item: BatchItem) -> ModelResponse:
        """The response that a direct request would have had. If that would have raised, so does this."""
        if item.outcome in ("expired", "canceled"):
            why = "expired" if item.outcome == "expired" else "was cancelled"
            raise ModelConnectionError(self._name, f"Its batch {why} before the request ran", phase="read")
        if not item.body:
            raise ModelConnectionError(self._name, "Its response is missing from its batch", phase="read")
        with quietly():
            return self._wire.finish(self._decode(item))

    async def create(self, intent: BatchIntent, group: str, requests: Iterable[tuple[str, bytes]]) -> str:
        """Create a batch of custom ids and bodies, which a worker thread iterates over. Return its id."""
        try:
            file = await asyncio.to_thread(_spooled, self._lay_out(requests))
        except OSError as error:
            failed = Failed(f"A batch could not be written to a temporary file: {error}.", resumable=True)
            raise BatchError("transient", failed) from error
        try:
            with file, self._calling("create"):
                async with asyncio.timeout(_CREATE_SECONDS):
                    return await self._create(intent, group, file)
        except BatchError as error:
            if error.kind == "uncertain" and isinstance(reply := error.__cause__, ModelHTTPError):
                self._searches[intent.token] = _Search(call_ended=reply.status_code in _PROVIDERS_OWN_ERRORS)
            raise

    async def find(
        self, intent: BatchIntent, known: Container[str] = ()
    ) -> Found | BatchUndecided | Literal["absent"]:
        """Look for the batch of an intent, among those that are not `known` to be others.

        Ask again while it is undecided. Only once it is "absent" is it safe to send the requests again.
        """
        search, candidates = self._searches.setdefault(intent.token, _Search()), list[str]()
        settled = search.has_waited_for(intent)
        for batch in await self._created_after(intent):
            if batch.id in known or batch.id in search.foreign:
                continue
            match await self._is_of(batch, intent):
                case True:
                    self._searches.pop(intent.token, None)
                    return Found(batch.id)
                case False:
                    search.foreign.add(batch.id)
                case None:
                    candidates.append(batch.id)
        if candidates or not settled:
            return BatchUndecided(tuple(candidates))
        self._searches.pop(intent.token, None)
        return "absent"

    async def vet(self) -> None:
        """Refuse a server that has no batch routes. It is asked once, and passes if it cannot say."""
        async with self._vetting:
            if self._served is None:
                try:
                    await asyncio.wait_for(self._list(None, 1), _VET_SECONDS)
                    self._served = True
                except (BatchError, TimeoutError) as error:
                    no_route = isinstance(error, BatchError) and error.kind == "no batches"
                    self._served = not (no_route or isinstance(error.__cause__, msgspec.DecodeError))
        if not self._served:
            raise unsupported(self._name, f"the server at {self._endpoint.url} has no batch API")

    @abstractmethod
    async def status(self, batch_id: str) -> BatchProgress: ...

    async def results(self, batch_id: str) -> AsyncGenerator[BatchItem, None]:
        """The results of a batch that has ended, in any order.

        Last comes an item with no id or body for each response that is billed, but is corrupt or missing.
        Any other request that has no result was not run.
        """
        billed, items = await self._results(batch_id)
        read = 0
        async with contextlib.aclosing(items):
            async for item in items:
                read += item.outcome == "succeeded"
                yield item
        if read < billed:
            # The missing ones would be sent and paid for again, so first give them time to appear.
            self._short_downloads[batch_id] += 1
            if not read or self._short_downloads[batch_id] < _DOWNLOADS:
                error = f"{self._name}: only {read} of the {billed} responses in {batch_id} could be read."
                raise BatchError("transient", Failed(error, resumable=True))
        for _ in range(billed - read):
            yield BatchItem("", "succeeded")

    async def cancel(self, batch_id: str) -> None:
        """Ask for a batch to end. Requests may still finish, so poll it and collect them as usual."""
        try:
            await self._cancel(batch_id)
        except BatchError as error:
            # Cancelling a batch that has just ended is an error to some servers.
            if error.kind != "rejected" or not (await self.status(batch_id)).ended:
                raise

    @property
    @abstractmethod
    def _direct_route(self) -> tuple[str, str]:
        """The path of a direct request, and genai-prices' name for its format."""

    @abstractmethod
    def _cut_for_warming(self, body: Body) -> Iterable[Body]: ...

    @abstractmethod
    def _lay_out(self, requests: Iterable[tuple[str, bytes]]) -> Iterable[bytes]: ...

    @abstractmethod
    async def _create(self, intent: BatchIntent, group: str, file: IO[bytes]) -> str: ...

    @abstractmethod
    async def _results(self, batch_id: str) -> tuple[int, AsyncGenerator[BatchItem, None]]:
        """How many requests succeeded by the provider's count, and the results."""

    @abstractmethod
    async def _cancel(self, batch_id: str) -> None: ...

    @abstractmethod
    async def _list(self, after: str | None, limit: int) -> tuple[list[Listed], bool]:
        """A page of the account's batches, newest first, and whether there are more."""

    @abstractmethod
    async def _is_of(self, batch: Listed, intent: BatchIntent) -> bool | None:
        """Whether this is the intent's batch, or None if that cannot be told yet."""

    @abstractmethod
    def _decode(self, item: BatchItem) -> ModelResponse: ...

    @abstractmethod
    def _as_model_errors(self) -> contextlib.AbstractContextManager[None]:
        """A context that turns the SDK's exceptions into pydantic-ai's."""

    def _headers(self, group: str) -> dict[str, str]:
        return {_GROUP_HEADER: group} if group else {}

    def _warmers(self, body: bytes) -> dict[str, bytes]:
        """The requests that would warm the cache for this one, by digest."""
        cuts = map(msgspec.json.encode, self._cut_for_warming(msgspec.json.decode(body)))
        return {hashlib.sha256(cut).hexdigest()[:32]: cut for cut in cuts if len(cut) >= _LEAST_CACHED_BYTES}

    async def _created_after(self, intent: BatchIntent) -> list[Listed]:
        """The batches that were created while the intent's could have been, oldest first."""
        listed: list[Listed] = []
        while True:
            page, more = await self._list(listed[-1].id if listed else None, 100)
            listed += page
            began = intent.at_ms / 1000 + self._clock_lead
            first, last = began - _CLOCK_ERROR_SECONDS, began + _CREATE_SECONDS + _CLOCK_ERROR_SECONDS
            if not (more and page) or page[-1].created < first:
                return [batch for batch in reversed(listed) if first <= batch.created <= last]

    async def _call(self, action: Action, method: str, path: str, shape: type[T], **arguments: Any) -> T:
        with self._calling(action):
            response = await getattr(self._sdk, method)(path, cast_to=httpx2.Response, **arguments)
            with contextlib.suppress(ValueError):
                now = parsedate_to_datetime(response.headers.get("date", ""))
                self._clock_lead = now.timestamp() - time.time()
            return msgspec.json.decode(response.content, type=shape)

    async def _download(self, path: str, shape: type[T]) -> AsyncGenerator[T, None]:
        with self._calling("follow"):
            response: httpx2.Response = await self._sdk.get(path, cast_to=httpx2.Response, stream=True)
            lines = read_lines(response.aiter_bytes(), shape)
            async with contextlib.aclosing(response), contextlib.aclosing(lines):
                async for line in lines:
                    yield line

    @contextlib.contextmanager
    def _calling(self, action: Action) -> Generator[None]:
        try:
            with self._as_model_errors():
                yield
        except (ModelAPIError, httpx2.HTTPError, msgspec.DecodeError, OSError) as error:
            raise self._error(error, action) from error

    def _error(self, error: Exception, action: Action) -> BatchError:
        server = f"{self._name}: the server at {self._endpoint.url}"
        match kind := classify(error, action):
            case "no batches":
                failed = Failed(f"{server} has no batch API. Run without batches.", fatal=True)
            case "gone":
                remedy = "Results are kept for 29 days, and only for the account that asked for them."
                failed = Failed(f"{server} no longer has the batch or its results. {remedy}", resumable=True)
            case _:
                failed = failures.explain(error, self._name, self._endpoint, None)
        return BatchError(kind, failed, failures.retry_after(error))


def _spooled(pieces: Iterable[bytes]) -> IO[bytes]:
    with contextlib.ExitStack() as unless_written:
        file = unless_written.enter_context(tempfile.TemporaryFile())
        file.writelines(pieces)
        file.seek(0)
        unless_written.pop_all()
    return file
