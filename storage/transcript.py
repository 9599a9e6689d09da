"""A task's stored conversation, as people and programs read it. Needs no model SDK."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias, cast

import msgspec

from ..protocol.base import Data, Json
from ..protocol.events import AgentLost, AgentMessaged, AgentStarted, ModelResponded
from ..protocol.run_state import TERMINAL, RunState, TaskState
from ..protocol.tasks import TaskResult, Usage
from ..protocol.teams.plans import leaf_name
from ..protocol.teams.state import TeamState
from ..protocol.turns import Entry
from ..protocol.values import as_text
from ..protocol.views.batches import task_batch_wait
from ..protocol.views.sites import TaskSite, site_of
from ..protocol.views.snapshot import ItemStatus, item_status, shown_result
from .reader import Reader, find_task

Delivery: TypeAlias = Literal["pending", "undelivered", "unconfirmed"]
"""A message may still be read; never will be; or went to a function before its reading was stored."""


class Remark(Data, frozen=True):
    role: Literal["user", "assistant", "thinking", "tool-call", "tool-result"]
    text: str
    tool: str | None = None
    repair: bool = False
    delivery: Delivery | None = None
    """Set on a message that the agent is not known to have read."""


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
    waits_for: str | None = None
    """The batch that it waits for, in words."""
    site: TaskSite | None = None
    moves: tuple[str, ...] = ()
    """Why it had to leave a worker, each time."""


def task_detail(reader: Reader, run_id: str, name: str) -> TaskDetail:
    state = reader.state(run_id)
    task = state.tasks[find_task(state, name)]
    facts = [
        record.fact
        for record in reader.records(run_id)
        if isinstance(record.fact, AgentStarted | AgentMessaged | AgentLost | ModelResponded)
        and record.fact.task_id == task.id
    ]
    return TaskDetail(
        run_id=run_id,
        task_id=task.id,
        name=task.name,
        status=item_status(state, task),
        provider=task.provider,
        conversation=tuple(conversation_of(reader, state, task, facts)),
        requests=tuple(fact for fact in facts if isinstance(fact, ModelResponded)),
        usage=task.spend.usage,
        phase=task.phase,
        model=task.model,
        result=shown_result(task),
        waits_for=task_batch_wait(state, task),
        site=site_of(task),
        moves=tuple(fact.reason for fact in facts if isinstance(fact, AgentLost)),
    )


def conversation_of(
    reader: Reader, state: RunState, task: TaskState, facts: Iterable[object]
) -> list[Remark]:
    """The task's conversation, and then the messages that it has not read. `facts` are its events."""
    facts = list(facts)
    said = _stored(reader, state.run_id, task, facts)
    if state.team:
        return [*said, *_unread_in_team(state.team, task, over=state.status in TERMINAL)]
    sent = [fact.content for fact in facts if isinstance(fact, AgentMessaged)]
    # Matched by text, since follow-ups, retries and earlier runs also put messages into a conversation.
    read = Counter(each.text for each in said[1:] if each.role == "user")
    unread: Delivery = "undelivered" if task.result is not None or state.status in TERMINAL else "pending"
    function = task.provider == "function"
    # Runs that predate `task_controls` also predate the record of what a function reads.
    if function and sent and not reader.launch(state.run_id).task_controls:
        unread = "unconfirmed"
    messages: list[Remark] = []
    for text in sent:
        read[text] -= 1
        messages.append(Remark("user", text, delivery=unread if read[text] < 0 else None))
    if function:
        # It reads its messages again each time it starts, and each is shown once.
        return [*said[:1], *messages, *(each for each in said[1:] if each.role != "user")]
    return [*said, *(each for each in messages if each.delivery)]


def _unread_in_team(team: TeamState, task: TaskState, over: bool) -> list[Remark]:
    """A work's inbox outlives its leaves, so what is unread is shown with the latest."""
    member, work_id = team.parts[task.id]
    if work_id:
        work = team.works[work_id]
        latest, over = work.attempts[-1].reservation.task_id, over or work.settled
    else:
        latest = team.members[member].task_id
    inbox = team.inboxes.get(leaf_name(work_id) if work_id else member)
    if inbox is None or latest != task.id:
        return []
    return [
        Remark("user", letter.text, delivery="undelivered" if over else "pending")
        for letter in inbox.letters[inbox.cursor :]
        if letter.topic in ("instruction", "message")
    ]


def _stored(reader: Reader, run_id: str, task: TaskState, facts: Iterable[object]) -> list[Remark]:
    """What the task was told and said. Its prompt comes from its `AgentStarted`."""
    prompts = [
        Remark("user", "\n".join([fact.prompt, *(f"[Image {image.path}]" for image in fact.images)]))
        for fact in facts
        if isinstance(fact, AgentStarted)
    ]
    said = list(_remarks(reader.conversation(run_id, task.id)))
    if (not said or task.provider == "function") and task.result and task.result.final_text:
        said.append(Remark("assistant", task.result.final_text))
    return [*prompts[:1], *said]


def _text_of(content: Json) -> str:
    """A result with images is a list. Its text comes first, and has a caption for each."""
    match content:
        case [str(text), {"kind": "binary"}, *_]:
            return text
        case _:
            return as_text(content)


def _remarks(entries: Iterable[Entry]) -> Iterator[Remark]:
    for entry in entries:
        parts: list[dict[str, Json]] = msgspec.json.decode(entry.message)["parts"]
        for part in parts:
            text, tool = _text_of(part.get("content", "")), part.get("tool_name")
            match part.get("part_kind"):
                case "text":
                    yield Remark("assistant", text, repair=entry.repair)
                case "thinking":
                    yield Remark("thinking", text, repair=entry.repair)
                case "tool-call" | "builtin-tool-call":
                    yield Remark("tool-call", as_text(part.get("args") or {}), tool)
                case "builtin-tool-return":
                    yield Remark("tool-result", as_text(_readable(part.get("content"))), tool)
                case "tool-return":
                    yield Remark("tool-result", text, tool)
                case _:
                    yield Remark("user", text, repair=entry.repair)


def _readable(content: Json) -> Json:
    """A provider's search results, without the encrypted copy of each page."""
    if not isinstance(content, list):
        return content
    results = cast("list[Json]", content)
    return [
        {key: each[key] for key in cast("list[str]", each) if not key.startswith("encrypted")}
        if isinstance(each, dict)
        else each
        for each in results
    ]
