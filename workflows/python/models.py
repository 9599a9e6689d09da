"""Pydantic models at a Python workflow's edges: as its `args`, and as a task's `output_schema`.

pydantic is slow to import, so it is imported only once a workflow is known to use a model or a dataclass.
"""

import asyncio
import dataclasses
import inspect
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, get_args, get_origin

import msgspec

from ...agents.outcomes import raised
from ...protocol.base import Json
from ...protocol.errors import CallboardError
from ...protocol.tasks import TaskResult
from ...protocol.values import clip, well_formed
from ...sandbox.schemas.errors import path_of
from .errors import WorkflowError

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

M = TypeVar("M")

VALIDATOR_SECONDS = 30.0
_MOST_PROBLEMS = 6


def as_model(value: object) -> "type[BaseModel] | None":
    """The value, if it is a pydantic model's class."""
    # While another thread is still importing pydantic, no value can be a model.
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    return cast("Any", value) if base and isinstance(value, type) and issubclass(value, base) else None


class TypedResult(TaskResult, Generic[M], frozen=True, dict=True, gc=True):
    """The result of a task whose `output_schema` is a model. As JSON it is a plain `TaskResult`."""

    @staticmethod
    def of(result: TaskResult, model: "type[BaseModel]") -> "TypedResult[Any]":
        typed = TypedResult[Any](**msgspec.structs.asdict(result))
        vars(typed)["_model"] = model
        return typed

    @cached_property
    def output(self) -> M:  # pyright: ignore[reportIncompatibleMethodOverride]
        """`structured` as an instance of the model."""
        from pydantic import ValidationError

        model: Any = vars(self)["_model"]
        try:
            return model.model_validate_json(msgspec.json.encode(self.structured))
        except Exception as error:
            if self.provider == "rehearsal":
                return _unvalidated(model, self.structured)
            if not isinstance(error, ValidationError):
                raise
            raise WorkflowError(
                "OUTPUT_REJECTED",
                f"The recorded answer of {self.name} no longer passes {model.__name__}."
                f" Resume with --redo {self.task_id} to ask again.\n{_listed(error)}",
            ) from None


async def problems_with(model: "type[BaseModel]", value: Json) -> str:
    """What the model's validators hold against an answer, if anything. They run on a thread of their own."""
    from pydantic import ValidationError

    found = Future[str]()
    found.set_running_or_notify_cancel()

    def validate() -> None:
        try:
            model.model_validate_json(msgspec.json.encode(value))
        except ValidationError as error:
            found.set_result(_listed(error))
        except BaseException as error:
            # A fault of the validator, which no repair of the answer would mend.
            message = f"A validator of {model.__name__} raised {raised(error).error}"
            found.set_exception(CallboardError("VALIDATOR_FAILED", message))
        else:
            found.set_result("")

    threading.Thread(target=validate, name="callboard-validator", daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(found), VALIDATOR_SECONDS)
    except TimeoutError:
        message = f"The validators of {model.__name__} did not return within {VALIDATOR_SECONDS:g} s."
        raise CallboardError("VALIDATOR_FAILED", message) from None


def typed_args(function: Callable[..., Any], args: Json) -> object:
    """The args as an instance, if the workflow's second parameter is annotated with a model or dataclass."""
    kind = _annotation_of_args(function)
    if not (as_model(kind) or (isinstance(kind, type) and dataclasses.is_dataclass(kind))):
        return args
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter[object](kind).validate_json(msgspec.json.encode(args), by_name=True)
    except ValidationError as error:
        message = f"The args do not fit {kind.__name__}:\n{_listed(error)}"
        raise WorkflowError("BAD_ARGS", message, fatal=True) from None


def _annotation_of_args(function: Callable[..., Any]) -> Any:
    parameters = [*inspect.signature(function).parameters.values()]
    kind = parameters[1].annotation if len(parameters) > 1 else None
    if isinstance(kind, str):
        # Only this one is evaluated, since `wf`'s may name what is imported for type checkers alone.
        with suppress(Exception):
            return eval(kind, inspect.unwrap(getattr(function, "func", function)).__globals__)
    return kind


def _listed(error: "ValidationError") -> str:
    problems = error.errors(include_url=False)[:_MOST_PROBLEMS]
    return well_formed("\n".join(f"{path_of(each['loc'])}: {clip(each['msg'], 500)}" for each in problems))


def _unvalidated(kind: Any, data: Json) -> Any:
    """A rehearsal's placeholder as a `kind`. It fits the schema, but cannot be made to pass validators."""
    from pydantic import TypeAdapter

    with suppress(Exception):
        return TypeAdapter[object](kind).validate_json(msgspec.json.encode(data))
    inner, plain = get_args(kind), data
    if (model := as_model(kind)) and model.__pydantic_root_model__:
        return cast("Any", model).model_construct(_unvalidated(model.model_fields["root"].annotation, data))
    if model and isinstance(data, dict):
        values = {
            name: _unvalidated(field.annotation, plain[key])
            for name, field in model.model_fields.items()
            if (key := field.alias or name) in plain
        }
        return model.model_construct(**values)
    if inner and get_origin(kind) is dict:
        return {key: _unvalidated(inner[1], each) for key, each in plain.items()}
    if inner and get_origin(kind) in (list, tuple):
        return [_unvalidated(inner[0], each) for each in plain]
    return _unvalidated(inner[0], data) if inner else plain
