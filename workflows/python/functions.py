"""Workflows that the host program passes as Python functions, not as files."""

import inspect
import textwrap
import uuid
from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from ...protocol.errors import BadInput
from ...protocol.provider_keys import same_but_for_keys
from ...protocol.scripts import Source
from ...protocol.values import well_formed
from ...sandbox.lint.python import summary

Function: TypeAlias = Callable[..., Any]


def is_function(source: Source) -> bool:
    """Whether the workflow is a function. Its stored text is then only a record, and is never executed."""
    return source.form == "python" and source.path is None


def _inner(function: Function) -> Any:
    inner: Any = function
    while isinstance(inner, partial):
        inner = inner.func  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]
    return inspect.unwrap(inner)  # pyright: ignore[reportUnknownArgumentType]


def file_of(function: Function) -> str:
    return _inner(function).__code__.co_filename


def source_of(function: Function) -> Source:
    """Describe a function as a `Source`, or raise `BadInput` if it cannot be a workflow."""
    inner = _inner(function)
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inner)
    if not (is_async and hasattr(inner, "__code__") and (accepts(function, 1) or accepts(function, 2))):
        raise BadInput(
            "NO_ENTRY_POINT",
            f"{getattr(inner, '__qualname__', type(inner).__name__)} is not a workflow: it must be an"
            " `async def` that takes (wf, args) or (wf).",
        )
    name = f"{inner.__module__}:{inner.__qualname__}"
    try:
        text = well_formed(textwrap.dedent(inspect.getsource(inner)))
    except (OSError, TypeError):
        text = f"# {name}, whose source is not available"
    return Source(inner.__name__, name, text, "python", description=summary(inspect.getdoc(inner)))


def accepts(function: Function, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True


class Functions:
    """Registry of workflow functions. Any thread may call it."""

    def __init__(self) -> None:
        self.offered: dict[str, Function] = {}
        self.by_run: dict[str, Function] = {}
        """By run id. Closures share a name, so a name cannot tell them apart."""
        self._by_name: dict[str, Function] = {}

    def add(self, function: Function) -> None:
        name = source_of(function).file
        if self._by_name.setdefault(name, function) != function:
            raise BadInput("BAD_SETTING", f"workflows= holds two functions named {name}. Rename one.")

    @contextmanager
    def offering(self, function: Function) -> Generator[str]:
        """Register the function for one request, under a random name that no other process can know."""
        token = f"function-{uuid.uuid4()}"
        self.offered[token] = function
        try:
            yield token
        finally:
            del self.offered[token]

    def again(self, stored: Source, run_id: str) -> Function:
        """The function that a stored run was started with."""
        if function := self.by_run.get(run_id):
            return function
        if (function := self._by_name.get(stored.file)) is None:
            raise BadInput(
                "MISSING_WORKFLOW",
                f"This run is of the Python function {stored.file}, which only its own program has. There,"
                " call runtime.resume(run_id, script=function), or pass Runtime(workflows=[function]).",
            )
        if not same_but_for_keys(stored.text, source_of(function).text):
            raise BadInput(
                "SCRIPT_CHANGED",
                f"{stored.file} has changed since this run started. runtime.resume(run_id, script=function)"
                " goes on with the new code, reusing unchanged tasks' results; runtime.start starts afresh.",
            )
        return function
