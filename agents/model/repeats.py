"""Detection of a model that keeps making the same tool calls and getting the same results."""

import json
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic_ai.messages import ModelRequestPart, ToolCallPart, ToolReturnPart

from .instructions import prompt

WARN_AT = 3
FAIL_AT = 6
LONGEST_CYCLE = 6
"""In steps. A step is the calls of one response, with their results."""


class Cycle(NamedTuple):
    times: int
    tools: tuple[str, ...]


class _Step(NamedTuple):
    digest: int
    tools: tuple[str, ...]


class Repeats:
    def __init__(self, ever_changing: Collection[str]) -> None:
        """The results of the `ever_changing` tools are not compared."""
        self._ever_changing = ever_changing
        self._steps = deque[_Step](maxlen=FAIL_AT * LONGEST_CYCLE)

    def reset(self) -> None:
        self._steps.clear()

    def add(self, calls: Sequence[ToolCallPart], parts: Sequence[ModelRequestPart]) -> None:
        """Add a step, new or stored. Interrupted steps are ignored, as they say nothing about the model."""
        results = [part for part in parts if isinstance(part, ToolReturnPart)]
        if not results or any(result.outcome == "interrupted" for result in results):
            return
        seen = frozenset(
            (call.tool_name, _canonical(call), self._compared(call, result))
            for call, result in zip(calls, results, strict=False)
        )
        self._steps.append(_Step(hash(seen), tuple(call.tool_name for call in calls)))

    def _compared(self, call: ToolCallPart, result: ToolReturnPart) -> str:
        if call.tool_name in self._ever_changing:
            return ""
        text = result.model_response_str(wrap_if_error=False).removesuffix(_notice())
        return text + "".join(image.identifier for image in result.files)

    def with_notice(self, results: Sequence[ToolReturnPart]) -> Sequence[ToolReturnPart]:
        """Warn a looping model inside the last result. Some servers refuse a user message there."""
        if self.cycle().times < WARN_AT:
            return results
        last = results[-1]
        text = last.model_response_str(wrap_if_error=False) + _notice()
        return [*results[:-1], replace(last, content=[text, *last.files] if last.files else text)]

    def cycle(self) -> Cycle:
        """The sequence of steps that repeats most often at the end of the conversation."""
        steps, best = list(reversed(self._steps)), Cycle(0, ())
        for length in range(1, LONGEST_CYCLE + 1):
            last, times = steps[:length], 1
            while last and steps[times * length : (times + 1) * length] == last:
                times += 1
            if times > best.times:
                names = (name for step in reversed(last) for name in step.tools)
                best = Cycle(times, tuple(dict.fromkeys(names)))
        return best


def _notice() -> str:
    return f"\n\n{prompt('repeating')}"


def _canonical(call: ToolCallPart) -> str:
    try:
        return json.dumps(json.loads(call.args_as_json_str()), sort_keys=True)
    except (ValueError, RecursionError):
        return str(call.args)
