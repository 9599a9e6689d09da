"""A model's tool call that waits for approval outlasts its host, and never runs twice."""

import os
import sys

import pytest

from support.agents import PATIENCE
from support.command import start
from support.model_server import MODELS, Call, Reply
from support.runs import data_of, dialect, wait_for_event

TERMS = {"default_agent": None, "model": MODELS["openai"], "allow": ["mkdir *"]}
SOURCE = dialect("return agent('p')")
# A second `mkdir` of one folder would fail.
CALLS = [Call("shell", {"command": each}) for each in ("mkdir before", "echo ran >> out", "mkdir after")]

_HOST = """
import os, signal
from callboard import Runtime
runtime = Runtime(workspace=".", approver=lambda _: {verdict}, **{terms!r})
runtime.start(source={source!r}).wait()
"""


def once(calls):
    """A model that never repeats a call."""
    return lambda request: "done" if request.tool_results else Reply(calls=calls)


def lose_host(how, host, folder):
    if how == "close":
        with host(**TERMS, attended=True) as runtime:
            wait_for_event(runtime.start(source=SOURCE), "question-asked")
        return
    code = _HOST.format(verdict="os.kill(os.getpid(), signal.SIGKILL)", terms=TERMS, source=SOURCE)
    with start(folder, command=[sys.executable, "-c", code]) as first:
        assert first.wait(PATIENCE) == -9


@pytest.mark.parametrize(
    ("how", "early", "approved", "options"),
    [
        ("close", True, True, {}),
        ("close", False, True, {}),
        ("close", False, False, {}),
        ("close", True, False, {"permissions": "shell"}),
        ("kill", True, True, {}),
    ],
)
def test_a_waiting_call_goes_on_without_the_model(host, serve, tmp_path, how, early, approved, options):
    server = serve(once(CALLS))
    lose_host(how, host, tmp_path)
    runtime = host(**TERMS)
    [question] = runtime.questions()
    if early:
        runtime.answer(question.id, approved)
    run = runtime.resume(question.run_id, **options)
    if not early:
        wait_for_event(run, "agent-continued")
        runtime.answer(question.id, approved)
    assert run.wait(PATIENCE).result == "done"
    before, held, after = server.requests[-1].tool_results
    assert "exited with code 0" in before
    assert "exited with code 0" in after
    assert ("exited with code 0" if approved else "turned down") in held
    assert [each.read_text() for each in tmp_path.glob("out")] == ["ran\n"] * approved
    assert (len(server.requests), len(data_of(run, "question-asked"))) == (2, 1)


def test_an_approved_call_that_began_is_not_run_again(host, serve, tmp_path):
    server = serve(once([CALLS[0], Call("shell", {"command": "echo ran >> out; echo > began; sleep 60"})]))
    os.mkfifo(tmp_path / "began")
    with host(**TERMS, approver=lambda _: True) as runtime:
        run = runtime.start(source=SOURCE)
        (tmp_path / "began").read_text()
    run = host(**TERMS, approver=lambda _: True).resume(run.id)
    assert run.wait(PATIENCE).result == "done"
    before, began = server.requests[-1].tool_results
    assert "exited with code 0" in before
    assert "outcome unknown" in began
    assert (tmp_path / "out").read_text() == "ran\n"
