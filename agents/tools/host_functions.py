"""The host's own functions as tools: `Runtime(tools=[fn])`."""

import asyncio
import inspect
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial, wraps
from pathlib import Path, PurePath
from typing import Any, TypeVar, cast, get_type_hints

import msgspec
from msgspec import UNSET

from ...protocol.base import Json, Permission
from ...protocol.errors import BadInput, Refusal, plain_problem, suggest
from ...protocol.ports import Tool
from ...protocol.turns import Access, Answered, Failed
from ..outcomes import raised, returned
from ..threads import FunctionThreads
from .mcp.names import MAX_NAME_CHARS, MCP
from .names import TOOL_NAMES

F = TypeVar("F", bound=Callable[..., object])

_MARK = "__callboard_read_only__"
_NAME = re.compile(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{MAX_NAME_CHARS - 1}}}")


def read_only(function: F) -> F:
    """Mark a function of `Runtime(tools=[…])` as changing nothing, so that read-only tasks may call it."""
    try:
        setattr(function, _MARK, True)
    except AttributeError:  # A bound method or a built-in takes no attributes.
        return cast("F", read_only(wraps(function)(partial(function))))
    return function


def host_tools(functions: Sequence[Callable[..., object]], threads: FunctionThreads) -> tuple[Tool, ...]:
    if not isinstance(cast("object", functions), list | tuple):
        raise BadInput("BAD_TOOL", "tools must be a list of functions, as in tools=[lookup].")
    tools: dict[str, Tool] = {}
    for function in functions:
        tool = HostTool(function, threads)
        if tool.name in tools or tool.name in TOOL_NAMES:
            other = "Another function" if tool.name in tools else "A standard tool"
            raise BadInput("DUPLICATE_TOOL", f"tools: {other} is named '{tool.name}' too. Rename this one.")
        tools[tool.name] = tool
    return tuple(tools.values())


class HostTool:
    def __init__(self, function: Callable[..., object], threads: FunctionThreads) -> None:
        inner = _innermost(function)
        self.name = _name_of(function, inner)
        self.description = inspect.getdoc(inner) or ""
        marked = getattr(function, _MARK, False) or getattr(inner, _MARK, False)
        self.needs: Permission = "read" if marked else "write"
        """Whether it may write. The gate lets it pass at any level."""
        self._function = function
        self._threads = threads
        try:
            self._read_signature(inner)
        except (TypeError, ValueError, NameError, AttributeError, SyntaxError) as error:
            raise BadInput(
                "BAD_TOOL",
                f"tools: The parameters of {self.name} cannot be given as JSON: {error}."
                " Annotate them with JSON types, dataclasses or msgspec structs defined at module level.",
            ) from None

    def _read_signature(self, inner: Callable[..., object]) -> None:
        every = inspect.signature(self._function).parameters.values()
        # What a partial binds, such as a client or a key, is not the model's to see or to replace.
        bound: dict[str, object] = getattr(self._function, "keywords", {})
        self._open = any(each.kind is each.VAR_KEYWORD for each in every)
        self._bound = frozenset(bound)
        self._named = {
            each.name: each
            for each in every
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in bound
        }
        # Only these annotations are resolved: the others may name what exists only for a type checker.
        notes = {name: each.annotation for name, each in self._named.items() if each.annotation != each.empty}
        holder = type("Arguments", (), {"__annotations__": notes})
        module = inspect.getmodule(inner)
        scope = getattr(inspect.unwrap(inner), "__globals__", vars(module) if module else {})
        hints = get_type_hints(holder, scope, {}, include_extras=True)
        self._types: dict[str, Any] = {name: hints.get(name, Any) for name in self._named}
        schemas, definitions = msgspec.json.schema_components(self._types.values(), schema_hook=_schema_of)
        self.parameters: Json = {
            "type": "object",
            "properties": dict(zip(self._types, schemas, strict=True)),
            "required": [name for name, each in self._named.items() if each.default is each.empty],
            "additionalProperties": self._open,
        } | ({"$defs": definitions} if definitions else {})

    async def call(self, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        outcome = await self._run(self._bind(arguments))
        if isinstance(outcome, Failed):
            raise Refusal("TOOL_FAILED", f"{self.name} failed: {outcome.error}")
        return {"ok": True, "output": outcome.text} | (
            {} if outcome.data is UNSET else {"data": outcome.data}
        )

    def _bind(self, arguments: dict[str, Json]) -> Callable[[], object]:
        keywords = {key: value for key, value in arguments.items() if key not in self._named}
        for key in keywords:
            if not self._open or key in self._bound:
                takes = f"{suggest(key, self._named)} It takes {', '.join(self._named) or 'none'}."
                raise Refusal("BAD_ARGUMENTS", f"{self.name} has no argument '{key}'.{takes}")
        positional: list[object] = []
        for name, parameter in self._named.items():
            value = self._convert(parameter, arguments.get(name, UNSET))
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                keywords[name] = value
        return partial(self._function, *positional, **keywords)

    def _convert(self, parameter: inspect.Parameter, value: Json) -> object:
        name, optional = parameter.name, parameter.default is not parameter.empty
        if value is UNSET:
            if optional:
                return parameter.default
            raise Refusal("BAD_ARGUMENTS", f"{self.name} needs the argument '{name}'.")
        try:
            # Models send numbers as text, and null for what they mean to leave out.
            return msgspec.convert(value, self._types[name], strict=False, dec_hook=_decode)
        except (msgspec.ValidationError, UnicodeError) as error:
            if value is None and optional:
                return parameter.default
            problem = plain_problem(error)
            raise Refusal("BAD_ARGUMENTS", f"Bad argument '{name}' for {self.name}: {problem}.") from None

    async def _run(self, call: Callable[[], object]) -> Answered | Failed:
        """Cancelling this cancels an async function, and abandons a plain one."""
        if not inspect.iscoroutinefunction(self._function):
            first: Future[object] = Future()
            self._threads.pool.submit(partial(_run_plain, call, first))
            value = await asyncio.wrap_future(first)
            if isinstance(value, Answered | Failed):
                return value
            call = partial(_same, value)
        loop = self._threads.loop()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_run_async(call), loop))


def _run_plain(call: Callable[[], object], answer: Future[object]) -> Callable[[], object]:
    if not answer.set_running_or_notify_cancel():
        return lambda: None
    try:
        value = call()
    except BaseException as error:
        return partial(answer.set_result, raised(error))
    return partial(answer.set_result, value if inspect.isawaitable(value) else returned(value))


async def _run_async(call: Callable[[], object]) -> Answered | Failed:
    try:
        value = call()
        while inspect.isawaitable(value):
            value = await value
    except BaseException as error:  # Even its own CancelledError, which must not pass for the turn's.
        return raised(error)
    return returned(value)


def _same(value: object) -> object:
    return value


def _innermost(function: Callable[..., object]) -> Callable[..., object]:
    while isinstance(function, partial):
        function = cast("partial[object]", function).func
    return function


def _name_of(function: object, inner: object) -> str:
    if not callable(function):
        raise BadInput("BAD_TOOL", f"tools must hold functions, but holds a {type(function).__name__}.")
    name = str(getattr(function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__))
    if not _NAME.fullmatch(name) or name.startswith(MCP):
        raise BadInput(
            "BAD_TOOL",
            f"tools: '{name}' cannot name a tool. Use a function whose name has at most {MAX_NAME_CHARS}"
            f" ASCII letters, digits and underscores, and does not start with {MCP}.",
        )
    return name


def _schema_of(kind: type) -> dict[str, Any]:
    if kind is object:
        return {"description": "Any JSON value."}
    if issubclass(kind, PurePath):
        return {"type": "string"}
    raise TypeError(f"{kind.__name__} is not a JSON type")


def _decode(kind: type, value: Any) -> object:
    return value if kind is object else Path(value)
