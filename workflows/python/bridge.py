"""The channel between a Python workflow and its run: an outbox of calls, and a future for each reply."""

import asyncio
import dataclasses
import sys
from contextvars import ContextVar
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import msgspec

from ...protocol.base import Json
from ...protocol.errors import BadInput
from ...protocol.script_events import ScriptEvent
from ...protocol.scripts import Budget, Call, Delivery, Fault
from ...protocol.values import plain_json
from .errors import Places, WorkflowError
from .loop import Loop

if TYPE_CHECKING:
    from pydantic import BaseModel

OutputModels: TypeAlias = "dict[int, type[BaseModel]]"
"""By call, the model that was given as its `output_schema`."""

PHASE: ContextVar[str | None] = ContextVar("callboard_phase", default=None)


def as_data(value: object, what: str) -> Json:
    """Copy a value as JSON data. The results of `wf` calls, dataclasses and models count as objects."""
    try:
        return plain_json(_opened(value), what)
    except RecursionError:
        raise WorkflowError(
            "VALUE_TOO_DEEP", f"{what} is nested too deeply, or holds itself.", True
        ) from None
    except BadInput as error:
        raise WorkflowError(error.code, error.message, fatal=True) from None


def _opened(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_opened(each) for each in cast("list[object]", value)]
    if isinstance(value, dict):
        return {key: _opened(each) for key, each in cast("dict[object, object]", value).items()}
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _opened(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, PurePath):
        return str(value)
    # Do not import pydantic, which is slow: if the workflow has a pydantic model, it is loaded already. While
    # another thread is still importing it, no value can be a model.
    if base := getattr(sys.modules.get("pydantic.main"), "BaseModel", None):
        model: Any = value
        if isinstance(value, base):
            return model.model_dump(mode="json")
        if isinstance(value, type) and issubclass(value, base):
            return model.model_json_schema()
    return cast("object", value)


class Bridge:
    """Queues a workflow's calls and resolves them with the run's replies. Only its thread may use it."""

    def __init__(self, loop: Loop, places: Places, budget: Budget, models: OutputModels) -> None:
        self._models = models
        self._loop = loop
        self.places = places
        self.budget = budget
        self.delivered = 0
        self.pending: dict[int, asyncio.Future[Delivery]] = {}
        self._calls = 0
        self._outbox: list[Call | ScriptEvent] = []

    def send(
        self, op: str, payload: bytes, phase: str | None, ignored: tuple[str, ...] = ()
    ) -> asyncio.Future[Delivery]:
        self._calls += 1
        self.pending[self._calls] = reply = self._loop.create_future()
        self._outbox.append(Call(self._calls, op, msgspec.Raw(payload), self.delivered, phase, ignored))
        return reply

    async def call(
        self, op: str, payload: Json, kind: Any = Any, model: "type[BaseModel] | None" = None
    ) -> Any:
        """Make a call, and return the reply as a `kind`. It is a copy, so the run's data stays intact."""
        data = msgspec.json.encode(as_data(payload, "An argument of a `wf` call"))
        if model:
            self._models[self._calls + 1] = model
        reply = await self.send(op, data, PHASE.get())
        if fault := reply.fault:
            raise WorkflowError(fault.code, fault.message, fault.fatal)
        return msgspec.json.decode(msgspec.json.encode(reply.value), type=kind)

    def note(self, note: ScriptEvent) -> None:
        self._outbox.append(note)

    def settle(self, delivery: Delivery) -> bool:
        """Resolve the pending call that `delivery` answers. Return False if there is none."""
        if (reply := self.pending.pop(delivery.call, None)) is None:
            return False
        self.delivered += 1
        self.budget = delivery.budget
        if not reply.cancelled():
            reply.set_result(delivery)
        return True

    def abort(self, fault: Fault) -> None:
        pending, self.pending = self.pending, {}
        for call, reply in pending.items():
            if not reply.cancelled():
                reply.set_result(Delivery(call, self.budget, fault=fault))

    def take_outputs(self) -> tuple[Call | ScriptEvent, ...]:
        outputs, self._outbox = tuple(self._outbox), []
        return outputs
