import random

import pytest
from msgspec.structs import replace

from callboard.protocol import events as e
from callboard.protocol.script_events import Logged
from callboard.protocol.scripts import Budget
from callboard.protocol.tasks import TaskResult
from callboard.protocol.views.audit import audit

CALL = e.CallMark(1, 0, 0)
RESULT = TaskResult("task-1", "a", "completed", "ok", 0, 0, 0, "executed", (), "c1")
BEGIN = e.RunStarted("run-1", "w", "inline", "read")
START = e.AgentStarted("task-1", "a", "c1", "function", "go", "key-1", CALL)
SECOND_START = replace(START, child_id="c2")
END = e.AgentCompleted("task-1", "completed", "c1", result=RESULT)
INTERRUPTED = e.AgentCompleted("task-1", "failed", "c1")
CONTINUE = e.AgentContinued("task-1", "c1")
HANDLE = e.Replied(CALL, Budget(), value={"taskId": "task-1"})
REPLY = e.Replied(CALL, Budget(), "task-1")
REPAIR = e.ModelResponded("task-1", "c1", "m", repair=True)
HIT = e.CacheHit("task-1", "key-1", "run-0", CALL, RESULT)
PAUSE, RESUME = e.RunPaused("run-1"), e.RunResumed("run-1")
RECOVER = e.RunRecovered("run-1", "read")
ENDING = e.RunEnding("stopped", "why")
ASK, ANSWER = e.QuestionAsked("q-1", "ask", "?"), e.QuestionAnswered("q-1", "yes")
DONE = e.RunCompleted("", None)


def breaches(*facts):
    found = audit("run-1", [e.StoredEvent(seq, 0, fact) for seq, fact in enumerate(facts)])
    return [(each.invariant, each.run_id, each.seq) for each in found]


@pytest.mark.parametrize(
    "facts",
    [
        (START, REPAIR, PAUSE, END, REPLY, RESUME, DONE),
        (START, HANDLE, INTERRUPTED, RECOVER, SECOND_START),
        (START, e.RunInterrupted("closed"), RECOVER, CONTINUE, ENDING, END, e.RunStopped("why")),
        (PAUSE, HIT, REPLY, ASK, ANSWER),
    ],
)
def test_a_sound_stream_has_no_breach(facts):
    assert breaches(BEGIN, *facts) == []


@pytest.mark.parametrize(
    ("invariant", "facts"),
    [
        ("whole-stream", (BEGIN,)),
        ("whole-stream", (DONE, Logged("late"))),
        ("one-edge-each", (START, INTERRUPTED, START)),
        ("one-edge-each", (START, END, END)),
        ("one-edge-each", (END,)),
        ("one-edge-each", (START, INTERRUPTED, CONTINUE)),
        ("every-child-ends", (START, DONE)),
        ("one-child-at-a-time", (START, SECOND_START)),
        ("one-child-at-a-time", (START, END, SECOND_START)),
        ("one-child-at-a-time", (HIT, START)),
        ("durable-before-reply", (START, REPLY)),
        ("durable-before-reply", (HANDLE, START)),
        ("durable-before-reply", (START, END, REPLY, REPLY)),
        ("pause-holds", (PAUSE, RECOVER, START)),
        ("pause-holds", (START, PAUSE, CONTINUE)),
        ("ending-holds", (ENDING, START)),
        ("ending-holds", (START, ENDING, CONTINUE)),
        ("one-repair", (START, REPAIR, REPAIR)),
        ("one-answer", (ASK, ANSWER, ANSWER)),
    ],
)
def test_a_breach_names_its_invariant_run_and_event(invariant, facts):
    assert breaches(BEGIN, *facts) == [(invariant, "run-1", len(facts))]


def test_a_gap_is_named_once():
    records = [e.StoredEvent(0, 0, BEGIN), e.StoredEvent(2, 0, START), e.StoredEvent(3, 0, END)]
    assert [*map(str, audit("run-1", records))] == ["whole-stream, run-1, event 2: Event 1 should be here."]


def test_any_jumble_of_events_is_judged_without_a_crash():
    rng = random.Random(0)
    facts = [START, SECOND_START, END, INTERRUPTED, CONTINUE, REPLY, REPAIR, HIT, PAUSE, ENDING, ANSWER, DONE]
    for length in list(range(20)) * 20:
        assert breaches(*rng.choices(facts, k=length))[0] == ("whole-stream", "run-1", 0)
