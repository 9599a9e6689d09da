"""Storing a large run quickly: a real run of one task, whose events are repeated under new task ids."""

import uuid
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace
from sampling import HERE

from callboard import Runtime
from callboard.protocol import events
from callboard.protocol.base import Json
from callboard.protocol.events import StoredEvent
from callboard.protocol.messages import Append
from callboard.protocol.settings import Settings
from callboard.protocol.tasks import Price, Usage
from callboard.storage.reader import Reader
from callboard.storage.writer import Writer

_A_BATCH = 10
_A_COMMIT = 500
_USAGE, _PRICE, _MODEL = Usage.of(120, 40), Price(0.00012, "USD"), "openai-chat:small"


def usual_answer(number: int) -> Json:
    return {
        "label": f"label-{number % 7}",
        "score": number % 100 / 100,
        "reason": f"{number} ".ljust(160, "x"),
    }


def store_run(workspace: Path, tasks: int, answer: Callable[[int], Json] = usual_answer) -> str:
    """Store a completed run in which task `row-N` made one model request, and answered `answer(N)`."""
    root = workspace / ".callboard"
    with Runtime(root, workspace, agents={"work": lambda _: "done"}, default_agent="work") as runtime:
        real = runtime.start(HERE / "fanout.js", args={"tasks": 1}).wait().run_id
    reader, run_id = Reader(root), f"run-{uuid.uuid4()}"
    row, launch = replace(reader.brief(real), run_id=run_id), replace(reader.launch(real), run_id=run_id)
    facts = {type(record.fact): record.fact for record in reader.records(real)}
    started, ended, replied = (
        facts[kind] for kind in (events.AgentStarted, events.AgentCompleted, events.Replied)
    )

    def events_of(number: int) -> list[events.RunEventData]:
        id, name, data = f"task-{number + 1}", f"row-{number}", answer(number)
        call, text = replace(started.call, id=number + 1), msgspec.json.encode(data).decode()
        result = replace(
            ended.result, task_id=id, name=name, final_text=text, structured=data, usage=_USAGE, model=_MODEL
        )
        return [
            replace(started, task_id=id, name=name, call=call, prompt=name.ljust(400, "x"), model=_MODEL),
            events.ModelResponded(id, started.child_id, _MODEL, _USAGE, price=_PRICE),
            replace(ended, task_id=id, result=result),
            replace(replied, call=call, result_of=id),
        ]

    count = 0

    def append(batch: list[events.RunEventData]) -> Append:
        nonlocal count
        records = tuple(StoredEvent(count + at, row.started_at, fact) for at, fact in enumerate(batch))
        first, count = not count, count + len(batch)
        # Only the Journal replies, and this goes past it.
        return Append(records=records, lines=(), row=row, reply_to=None, launch=launch if first else None)

    writer = Writer(root, Settings().max_store_mb)
    try:
        waiting = [append([replace(facts[events.RunStarted], run_id=run_id)])]
        for start in range(0, tasks, _A_BATCH):
            numbers = range(start, min(start + _A_BATCH, tasks))
            waiting.append(append([fact for number in numbers for fact in events_of(number)]))
            if len(waiting) >= _A_COMMIT:
                writer.commit(waiting)
                waiting = []
        writer.commit([*waiting, append([facts[events.RunCompleted]])])
    finally:
        writer.close()
    return run_id
