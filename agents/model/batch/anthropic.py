"""Anthropic's Message Batches API."""

import contextlib
import json
import os
from collections.abc import AsyncGenerator, Iterable
from datetime import datetime
from typing import IO, Any

import msgspec
from anthropic.types.beta import BetaMessage
from msgspec import Raw, Struct
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.anthropic._errors import map_api_errors
from pydantic_ai.models.batch import BatchRequest, BatchResult

from .api import BatchApi, Listed
from .errors import BatchError
from .records import BatchIntent, BatchItem, BatchProgress
from .warming import Body, anthropic_warmers

_PATH = "/v1/messages/batches"


class _Counts(Struct):
    processing: int = 0
    succeeded: int = 0
    errored: int = 0
    canceled: int = 0
    expired: int = 0


class _Batch(Struct):
    id: str
    processing_status: str
    created_at: datetime
    request_counts: _Counts

    @property
    def progress(self) -> BatchProgress:
        total = sum(msgspec.structs.astuple(self.request_counts))
        return BatchProgress(self.processing_status == "ended", total - self.request_counts.processing, total)


class _Page(Struct):
    data: list[_Batch]
    has_more: bool = False


class _Line(Struct):
    custom_id: str
    result: dict[str, Any]


class AnthropicBatches(BatchApi):
    max_requests = 100_000
    max_bytes = 256_000_000

    async def status(self, batch_id: str) -> BatchProgress:
        return (await self._batch(batch_id)).progress

    async def _batch(self, batch_id: str) -> _Batch:
        return await self._call("follow", "get", f"{_PATH}/{batch_id}", _Batch)

    async def _results(self, batch_id: str) -> tuple[int, AsyncGenerator[BatchItem, None]]:
        return (await self._batch(batch_id)).request_counts.succeeded, self._items(batch_id)

    async def _items(self, batch_id: str) -> AsyncGenerator[BatchItem, None]:
        # Not the batch's `results_url`, which would go around a proxy.
        async with contextlib.aclosing(self._download(f"{_PATH}/{batch_id}/results", _Line)) as lines:
            async for line in lines:
                match line.result:
                    case {"type": "succeeded", "message": message}:
                        yield BatchItem(line.custom_id, "succeeded", json.dumps(message).encode())
                    case {"type": "expired" | "canceled" as outcome}:
                        yield BatchItem(line.custom_id, outcome)
                    case _:
                        yield BatchItem(line.custom_id, "errored", json.dumps(line.result).encode())

    @property
    def _direct_route(self) -> tuple[str, str]:
        return "/v1/messages?beta=true", "default"

    def _cut_for_warming(self, body: Body) -> Iterable[Body]:
        return anthropic_warmers(body)

    def _lay_out(self, requests: Iterable[tuple[str, bytes]]) -> Iterable[bytes]:
        yield b'{"requests":['
        for at, (custom_id, body) in enumerate(requests):
            yield (b"," if at else b"") + msgspec.json.encode({"custom_id": custom_id, "params": Raw(body)})
        yield b"]}"

    async def _create(self, intent: BatchIntent, group: str, file: IO[bytes]) -> str:
        async def chunks() -> AsyncGenerator[bytes, None]:
            while chunk := file.read(1 << 18):
                yield chunk

        headers = {"content-type": "application/json", "content-length": str(os.fstat(file.fileno()).st_size)}
        options = {"headers": headers | self._headers(group)}
        path = f"{_PATH}?beta=true"
        return (await self._call("create", "post", path, _Batch, content=chunks(), options=options)).id

    async def _cancel(self, batch_id: str) -> None:
        await self._call("follow", "post", f"{_PATH}/{batch_id}/cancel", _Batch)

    async def _list(self, after: str | None, limit: int) -> tuple[list[Listed], bool]:
        query = {"limit": limit} | ({"after_id": after} if after else {})
        page = await self._call("list", "get", _PATH, _Page, options={"params": query})
        return [Listed(b.id, b.created_at.timestamp(), b.progress) for b in page.data], page.has_more

    async def _is_of(self, batch: Listed, intent: BatchIntent) -> bool | None:
        """A batch has no label, so only the custom ids in its results can tell."""
        if batch.progress.total != intent.count:
            return False
        if not batch.progress.ended:
            return None
        try:
            async with contextlib.aclosing(self.results(batch.id)) as results:
                first = await anext(results, None)
        except BatchError as error:
            if error.kind == "gone":
                return False
            raise
        return first is not None and first.custom_id.startswith(f"{intent.token}-")

    def _decode(self, item: BatchItem) -> ModelResponse:
        if item.outcome == "succeeded":
            # `batch_decode` validates strictly, and would lose a paid response to one new stop reason.
            model: Any = self._model
            message = BetaMessage.model_construct(**json.loads(item.body))
            return model._process_response(message, ModelRequestParameters(), {})
        result = BatchResult(custom_id=item.custom_id, status=item.outcome, body=item.body.decode())
        return self._model.batch_decode(result, BatchRequest(custom_id=item.custom_id, messages=[]))

    def _as_model_errors(self) -> contextlib.AbstractContextManager[None]:
        return map_api_errors(self._model.model_name)
