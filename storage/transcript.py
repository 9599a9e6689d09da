"""A task's stored conversation, as people and programs read it. Needs no model SDK."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from ..protocol.base import Data, Json
from ..protocol.events import AgentStarted, ModelResponded
from ..protocol.fold import TaskState
from ..protocol.tasks import TaskResult, Usage
from ..protocol.turns import Entry
from ..protocol.values import as_text
from ..protocol.views.snapshot import ItemStatus, item_status, shown_result
from .reader import Reader, find_task


class Remark(Data, frozen=True):
    role: Literal["user", "assistant", "thinking", "tool-call", "tool-result"]
    text: str
    tool: str | None = None
    repair: bool = False


class TaskDetail(Data, frozen=True):
    run_id: str
    task_id: str
    name: str
    status: ItemStatus
    provider: str
    conversation: tuple[Remark, ...]
    requests: tuple[ModelResponded, ...]
    usage: Usage | None
    phase: str | None = None
    model: str | None = None
    result: TaskResult | None = None


def task_detail(reader: Reader, run_id: str, name: str) -> TaskDetail:
    state = reader.state(run_id)
    task = state.tasks[find_task(state, name)]
    facts = [
        record.fact
        for record in reader.records(run_id)
        if isinstance(record.fact, AgentStarted | ModelResponded) and record.fact.task_id == task.id
    ]
    return TaskDetail(
        run_id=run_id,
        task_id=task.id,
        name=task.name,
        status=item_status(state, task),
        provider=task.provider,
        conversation=tuple(remarks_of(reader, run_id, task, facts)),
        requests=tuple(fact for fact in facts if isinstance(fact, ModelResponded)),
        usage=task.spend.usage,
        phase=task.phase,
        model=task.model,
        result=shown_result(task),
    )


def remarks_of(reader: Reader, run_id: str, task: TaskState, facts: Iterable[object]) -> list[Remark]:
    """The task's conversation. `facts` are its events; the prompt comes from its `AgentStarted`."""
    prompts = [Remark("user", fact.prompt) for fact in facts if isinstance(fact, AgentStarted)]
    said = list(_remarks(reader.conversation(run_id, task.id)))
    if not said and task.result and task.result.final_text:
        said = [Remark("assistant", task.result.final_text)]
    return [*prompts[:1], *said]


def _remarks(entries: Iterable[Entry]) -> Iterator[Remark]:
    for entry in entries:
        parts: list[dict[str, Json]] = msgspec.json.decode(entry.message)["parts"]
        for part in parts:
            text, tool = as_text(part.get("content", "")), part.get("tool_name")
            match part.get("part_kind"):
                case "text":
                    yield Remark("assistant", text, repair=entry.repair)
                case "thinking":
                    yield Remark("thinking", text, repair=entry.repair)
                case "tool-call":
                    yield Remark("tool-call", as_text(part.get("args") or {}), tool)
                case "tool-return":
                    yield Remark("tool-result", text, tool)
                case _:
                    yield Remark("user", text, repair=entry.repair)
