"""What a `wf` call raises, and where in a Python workflow an error happened."""

import inspect
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any, cast

from ...protocol.errors import CallboardError
from ...protocol.values import clip_with_note, well_formed

_MOST_CHARS = 4000


class WorkflowError(CallboardError):
    """A `wf` call was refused. In `parallel` and `pipeline` the item becomes None, unless it is `fatal`."""

    def __init__(self, code: str, message: str, fatal: bool = False) -> None:
        super().__init__(code, message)
        self.fatal = fatal


def misuse(message: str) -> WorkflowError:
    return WorkflowError("BAD_CALL", message, fatal=True)


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        inner = cast("BaseExceptionGroup[BaseException]", error).exceptions
        return [leaf for each in inner for leaf in _leaves(each)]
    return [error]


def is_fatal(error: BaseException) -> bool:
    return any(
        isinstance(leaf, MemoryError) or (isinstance(leaf, WorkflowError) and leaf.fatal)
        for leaf in _leaves(error)
    )


class Places:
    """Finds the innermost line that belongs to the workflow's own `file`."""

    def __init__(self, file: str) -> None:
        self.file = file

    def _first(self, frames: Iterable[tuple[FrameType, int]]) -> str | None:
        own = (line for frame, line in frames if frame.f_code.co_filename == self.file)
        return next((f"{self.file}:{line}" for line in own), None)

    def here(self) -> str:
        return self._first(traceback.walk_stack(inspect.currentframe())) or self.file

    def waiting_at(self, coroutine: Any) -> str:
        frames: list[tuple[FrameType, int]] = []
        while frame := getattr(coroutine, "cr_frame", None):
            frames.append((frame, frame.f_lineno))
            coroutine = coroutine.cr_await
        return self._first(reversed(frames)) or self.file

    def describe(self, error: BaseException, site: str | None = None) -> str:
        """Format an error as `file:line: message`. `site` is used if no frame is in the workflow's file."""
        leaf = _leaves(error)[0]
        frames = [*traceback.walk_tb(error.__traceback__), *traceback.walk_tb(leaf.__traceback__)]
        if isinstance(leaf, WorkflowError):
            text = f"{leaf.message} [{leaf.code}]"
        else:
            text = "".join(traceback.format_exception_only(leaf)).strip()
        place = self._first(reversed(frames)) or site or self.file
        return well_formed(f"{place}: {clip_with_note(text, _MOST_CHARS)}")
