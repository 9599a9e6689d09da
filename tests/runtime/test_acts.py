"""What a person does to a run takes effect, or is refused in plain words."""

import threading

import pytest

from callboard.protocol.errors import BadInput
from callboard.storage.reader import Reader
from callboard.storage.transcript import task_detail
from support.agents import PATIENCE
from support.model_server import MODELS, Reply, Tokens
from support.runs import dialect, fan_out, result_of, wait_for_event

ONE = dialect("return agent('p')")


def in_a_row(count):
    return dialect(f"for (let i = 0; i < {count}; i++) await agent('p' + i); return 'done'")


def refusal_of(resume, *arguments, **options):
    with pytest.raises(BadInput) as refused:
        resume(*arguments, **options)
    return refused.value.code


@pytest.mark.parametrize("take", [lambda inbox: inbox.get(), lambda inbox: inbox.get_nowait()])
def test_a_message_to_a_function_is_pending_until_it_is_read(host, take):
    may_read = threading.Event()
    runtime = host({"echo": lambda task: may_read.wait(PATIENCE) and f"got {take(task.inbox)}"})
    run = runtime.start(source=ONE)
    wait_for_event(run, "agent-started")

    def shown():
        detail = task_detail(Reader(runtime.root), run.id, "task-1")
        return [(each.text, each.delivery) for each in detail.conversation[1:]]

    assert [run.send("task-1", text) for text in ("a", "b")] == [True, True]
    assert shown() == [("a", "pending"), ("b", "pending")]
    may_read.set()
    run.wait(PATIENCE)
    assert shown() == [("a", None), ("b", "undelivered"), ("got a", None)]


def test_a_lower_agent_limit_is_refused_only_if_it_cannot_be_enough(runtime):
    failed = runtime.start(source=fan_out(7, "echo"), max_agents=3).wait(PATIENCE)
    assert refusal_of(runtime.resume, failed.run_id, max_agents=2) == "LIMIT_NOT_RAISED"
    failed = runtime.start(source=in_a_row(4), max_agents=3).wait(PATIENCE)
    assert runtime.resume(failed.run_id, max_agents=1).wait(PATIENCE).result == "done"


def test_a_token_limit_below_what_is_used_is_refused(host, serve):
    serve(lambda _: Reply("ok", usage=Tokens(20_000)))
    runtime = host(default_agent=None, model=MODELS["openai"])
    run = runtime.start(source=in_a_row(50), max_tokens=30_000)
    wait_for_event(run, "workflow-paused")
    assert refusal_of(runtime.resume, run.id, max_tokens=1) == "LIMIT_NOT_RAISED"


def test_a_bad_tool_argument_is_refused_in_plain_words(host):
    runtime = host({"echo": lambda task: task.call_tool("read", path=["a"])["message"]})
    assert "`path`: Expected text, got a list" in result_of(runtime, ONE)
