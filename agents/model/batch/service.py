"""The `BatchProvider` port, over each model's `BatchApi`. Importing this module loads no model library."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from ....protocol.batches.port import BatchFound, BatchRef, BatchResults, BatchTrouble, BatchUndecided
from ....protocol.errors import CallboardError
from ....protocol.turns import BatchRequest, Said, Unanswered
from . import spool
from .records import BatchIntent, Found

if TYPE_CHECKING:
    from types import CoroutineType

    from ..client import ModelClient

P = ParamSpec("P")
T = TypeVar("T")


def _or_trouble(call: Callable[P, Awaitable[T]]) -> "Callable[P, CoroutineType[Any, Any, T | BatchTrouble]]":
    @functools.wraps(call)
    async def guarded(*arguments: P.args, **named: P.kwargs) -> T | BatchTrouble:
        try:
            return await call(*arguments, **named)
        except CallboardError as refusal:
            return BatchTrouble("rejected", refusal.message, fatal=True)
        except Exception as error:
            from .errors import BatchError

            if not isinstance(error, BatchError):
                raise
            kind = "rejected" if error.kind == "no batches" else error.kind
            return BatchTrouble(kind, error.failed.error, error.failed.fatal, error.retry_after)

    return guarded


class ModelBatches:
    def __init__(self, client: Callable[[str], Awaitable["ModelClient"]]) -> None:
        self._client = client

    @_or_trouble
    async def warm(self, request: BatchRequest, prefix: str) -> Said | BatchTrouble:
        client = await self._client(request.model)
        try:
            body = await asyncio.to_thread(Path(request.path).read_bytes)
        except OSError as error:
            return BatchTrouble("gone", str(error))
        usage = await client.batches.warm(request.group, body, prefix)
        from .outcomes import bill_for

        return bill_for(usage, client, request.model, warming=True)

    @_or_trouble
    async def create(
        self, batch: BatchRef, requests: Mapping[str, BatchRequest]
    ) -> BatchFound | BatchTrouble:
        client = await self._client(batch.model)
        if not await asyncio.to_thread(_all_spooled, requests.values()):
            return BatchTrouble("gone", "Encoded requests were removed from the data root.")
        group = next(iter(requests.values())).group
        return BatchFound(await client.batches.create(_intent(batch), group, _bodies(batch, requests)))

    @_or_trouble
    async def find(
        self, batch: BatchRef, others: Collection[str]
    ) -> BatchFound | BatchUndecided | Literal["absent"]:
        found = await (await self._client(batch.model)).batches.find(_intent(batch), others)
        return BatchFound(found.id) if isinstance(found, Found) else found

    @_or_trouble
    async def has_ended(self, batch: BatchRef) -> bool | BatchTrouble:
        assert batch.id
        progress = await (await self._client(batch.model)).batches.status(batch.id)
        return BatchTrouble("queue full", "Its queue is full.") if progress.queue_full else progress.ended

    @_or_trouble
    async def cancel(self, batch: BatchRef) -> None:
        assert batch.id
        await (await self._client(batch.model)).batches.cancel(batch.id)

    @_or_trouble
    async def results(self, batch: BatchRef, tasks: Collection[str]) -> BatchResults:
        assert batch.id
        client, repairs = await self._client(batch.model), set(batch.repairs)
        from .outcomes import outcome_of

        unrun = Unanswered("expired")
        results: BatchResults = dict.fromkeys(tasks, unrun)
        missing = (id for id in tasks if results[id] is unrun)
        async with aclosing(client.batches.results(batch.id)) as items:
            async for item in items:
                id = item.custom_id.removeprefix(f"{batch.token}-") or next(missing, "")
                if id in results:
                    results[id] = outcome_of(item, client, batch.model, repair=id in repairs)
        return results

    async def clear_spool(self, root: str, run_id: str) -> None:
        await asyncio.to_thread(spool.clear, root, run_id)


def _intent(batch: BatchRef) -> BatchIntent:
    return BatchIntent(batch.token, batch.size, batch.at)


def _bodies(batch: BatchRef, requests: Mapping[str, BatchRequest]) -> Iterable[tuple[str, bytes]]:
    return ((f"{batch.token}-{id}", Path(each.path).read_bytes()) for id, each in requests.items())


def _all_spooled(requests: Iterable[BatchRequest]) -> bool:
    return all(os.path.isfile(request.path) for request in requests)
