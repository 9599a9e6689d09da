"""OpenAI's Batch API, for both Responses and Chat Completions."""

import contextlib
import json
from collections.abc import AsyncGenerator, Iterable
from functools import cached_property
from typing import IO, Any

import msgspec
from msgspec import Raw, Struct
from openai.types.chat import ChatCompletion
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.batch import BatchRequest, BatchResult
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.models.openai._errors import map_api_errors

from ..options import speaks_chat
from .api import BatchApi, Listed
from .errors import QUEUE_FULL_CODES, BatchError
from .records import BatchIntent, BatchItem, BatchProgress
from .warming import Body, openai_warmers

_LABEL = "callboard_batch"
_ENDED = ("completed", "failed", "expired", "cancelled")


class _Counts(Struct):
    total: int = 0
    completed: int = 0
    failed: int = 0


class _Problem(Struct):
    code: str | None = None
    message: str | None = None
    line: int | None = None


class _Problems(Struct):
    data: list[_Problem] | None = None


class _Batch(Struct):
    id: str
    status: str
    created_at: float
    input_file_id: str | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    request_counts: _Counts | None = None
    errors: _Problems | None = None
    metadata: dict[str, Any] | None = None

    @property
    def problems(self) -> list[_Problem]:
        """Why it failed validation, in which case none of its requests ran."""
        return (self.errors.data or []) if self.errors and self.status == "failed" else []

    @property
    def progress(self) -> BatchProgress:
        counts = self.request_counts or _Counts()
        full = any(problem.code in QUEUE_FULL_CODES for problem in self.problems)
        return BatchProgress(self.status in _ENDED, counts.completed + counts.failed, counts.total, full)


class _Page(Struct):
    data: list[_Batch]
    has_more: bool = False


class _Response(Struct):
    status_code: int
    body: Any = None


class _Line(Struct):
    custom_id: str
    response: _Response | None = None
    error: _Problem | None = None


class OpenAIBatches(BatchApi):
    max_requests = 50_000
    max_bytes = 200_000_000

    async def status(self, batch_id: str) -> BatchProgress:
        return (await self._batch(batch_id)).progress

    async def _results(self, batch_id: str) -> tuple[int, AsyncGenerator[BatchItem, None]]:
        batch = await self._batch(batch_id)
        return (batch.request_counts or _Counts()).completed, self._items(batch)

    async def _items(self, batch: _Batch) -> AsyncGenerator[BatchItem, None]:
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            async with contextlib.aclosing(self._lines(file_id)) as lines:
                async for line in lines:
                    yield _item(line)
        if batch.problems and batch.input_file_id and not batch.progress.queue_full:
            # A problem names a line of the input file, or else is about them all.
            problems, number = {problem.line: problem for problem in reversed(batch.problems)}, 0
            async with contextlib.aclosing(self._lines(batch.input_file_id)) as lines:
                async for line in lines:
                    if problem := problems.get(number := number + 1) or problems.get(None):
                        yield _errored(line.custom_id, 400, problem)

    async def _batch(self, batch_id: str) -> _Batch:
        return await self._call("follow", "get", f"/batches/{batch_id}", _Batch)

    def _lines(self, file_id: str) -> AsyncGenerator[_Line, None]:
        return self._download(f"/files/{file_id}/content", _Line)

    @property
    def _direct_route(self) -> tuple[str, str]:
        return ("/chat/completions", "chat") if speaks_chat(self._model) else ("/responses", "responses")

    @property
    def _route(self) -> str:
        return f"/v1{self._direct_route[0]}"

    def _cut_for_warming(self, body: Body) -> Iterable[Body]:
        return openai_warmers(body)

    def _lay_out(self, requests: Iterable[tuple[str, bytes]]) -> Iterable[bytes]:
        call = {"method": "POST", "url": self._route}
        for custom_id, body in requests:
            yield msgspec.json.encode({"custom_id": custom_id, **call, "body": Raw(body)}) + b"\n"

    async def _create(self, intent: BatchIntent, group: str, file: IO[bytes]) -> str:
        with self._calling("upload"):
            file_id: str = (await self._sdk.files.create(file=("batch.jsonl", file), purpose="batch")).id
        body = {
            "input_file_id": file_id,
            "endpoint": self._route,
            "completion_window": "24h",
            "metadata": {_LABEL: intent.token},
        }
        try:
            return (await self._call("create", "post", "/batches", _Batch, body=body)).id
        except BatchError as error:
            if error.kind != "uncertain":
                # Nothing will read the file, and each retry would leave another for 30 days.
                with contextlib.suppress(BatchError):
                    await self._call("follow", "delete", f"/files/{file_id}", Raw)
            raise

    async def _cancel(self, batch_id: str) -> None:
        await self._call("follow", "post", f"/batches/{batch_id}/cancel", _Batch)

    async def _list(self, after: str | None, limit: int) -> tuple[list[Listed], bool]:
        query = {"limit": limit} | ({"after": after} if after else {})
        page = await self._call("list", "get", "/batches", _Page, options={"params": query})
        listed = [Listed(b.id, b.created_at, b.progress, (b.metadata or {}).get(_LABEL)) for b in page.data]
        return listed, page.has_more

    async def _is_of(self, batch: Listed, intent: BatchIntent) -> bool:
        return batch.token == intent.token

    def _decode(self, item: BatchItem) -> ModelResponse:
        if item.outcome == "succeeded" and speaks_chat(self._model):
            # pydantic-ai has no batch methods for Chat Completions.
            model: Any = self._model
            return model._process_response(ChatCompletion.model_construct(**json.loads(item.body)))
        result = BatchResult(custom_id=item.custom_id, status=item.outcome, body=item.body.decode())
        return self._decoder.batch_decode(result, BatchRequest(custom_id=item.custom_id, messages=[]))

    @cached_property
    def _decoder(self) -> OpenAIResponsesModel:
        """Errors have one form on both routes, so a Responses model can decode those of a chat model."""
        model: Any = self._model
        return (
            OpenAIResponsesModel(model.model_name, provider=model.provider) if speaks_chat(model) else model
        )

    def _as_model_errors(self) -> contextlib.AbstractContextManager[None]:
        return map_api_errors(self._model.model_name)


def _item(line: _Line) -> BatchItem:
    if response := line.response:
        if 200 <= response.status_code < 300:
            return BatchItem(line.custom_id, "succeeded", json.dumps(response.body).encode())
        return BatchItem(line.custom_id, "errored", _escaped(response))
    problem = line.error or _Problem()
    match problem.code:
        case "batch_expired":
            return BatchItem(line.custom_id, "expired")
        case "batch_cancelled":
            return BatchItem(line.custom_id, "canceled")
        case _:
            return _errored(line.custom_id, 500, problem)


def _errored(custom_id: str, status: int, problem: _Problem) -> BatchItem:
    return BatchItem(custom_id, "errored", _escaped(_Response(status, {"error": problem})))


def _escaped(response: _Response) -> bytes:
    return json.dumps(msgspec.to_builtins(response)).encode()
