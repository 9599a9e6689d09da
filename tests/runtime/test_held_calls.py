"""A model's tool call that waits for approval outlasts its host, and never runs twice."""

import os
import sys

import pytest

from callboard.agents.model.checkpoints import StepProgress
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


def assert_went_on(server, run, folder, approved=True):
    assert run.wait(PATIENCE).result == "done"
    before, held, after = server.requests[-1].tool_results
    assert "exited with code 0" in before
    assert "exited with code 0" in after
    assert ("exited with code 0" if approved else "turned down") in held
    assert [each.read_text() for each in folder.glob("out")] == ["ran\n"] * approved
    assert len(server.requests) == 2


@pytest.mark.parametrize(("stops", "options"), [(1, {}), (2, {}), (1, {"permissions": "shell"})])
def test_a_waiting_call_goes_on_in_a_linked_run(host, serve, tmp_path, stops, options):
    server = serve(once(CALLS))
    runtime = host(**TERMS, attended=True)
    run = runtime.start(source=SOURCE)
    for _ in range(stops):
        wait_for_event(run, "question-asked")
        run.stop()
        run.wait(PATIENCE)
        run = runtime.resume(run.id, **options)
    if not options:
        wait_for_event(run, "question-asked")
        runtime.answer(runtime.questions()[0].id, True)
    assert_went_on(server, run, tmp_path)


@pytest.mark.parametrize(
    ("how", "approved", "edited"), [("close", True, False), ("close", False, False), ("kill", True, True)]
)
def test_a_linked_run_uses_an_answer_that_was_given_with_no_host(
    host, serve, tmp_path, how, approved, edited
):
    server = serve(once(CALLS))
    lose_host(how, host, tmp_path)
    runtime = host(**TERMS)
    [question] = runtime.questions()
    runtime.answer(question.id, approved)
    if not edited:
        runtime.get(question.run_id).stop()
    run = runtime.resume(question.run_id, permissions="shell", **({"args": 1} if edited else {}))
    assert run.id != question.run_id
    assert_went_on(server, run, tmp_path, approved)


@pytest.mark.parametrize("early", [True, False])
def test_a_wait_that_was_stored_with_no_checkpoint_goes_on(host, serve, tmp_path, monkeypatch, early):
    server = serve(once(CALLS))
    with monkeypatch.context() as patch:
        patch.setattr(StepProgress, "_store", lambda *_, **__: None)
        lose_host("close", host, tmp_path)
    runtime = host(**TERMS)
    [question] = runtime.questions()
    if early:
        runtime.answer(question.id, True)
    run = runtime.resume(question.run_id)
    if not early:
        wait_for_event(run, "agent-continued")
        runtime.answer(question.id, True)
    assert run.wait(PATIENCE).result == "done"
    before, held, after = server.requests[-1].tool_results
    assert "outcome unknown" in before
    assert ["exited with code 0" in each for each in (held, after)] == [True, True]
    assert ((tmp_path / "out").read_text(), len(data_of(run, "question-asked"))) == ("ran\n", 1)


@pytest.mark.parametrize("early", [True, False])
def test_a_function_that_repeats_its_call_takes_over_the_question(host, tmp_path, early):
    agents = {"echo": lambda task: task.call_tool("shell", command="echo ran >> out")["ok"]}
    with host(agents, attended=True) as runtime:
        wait_for_event(runtime.start(source=SOURCE), "question-asked")
    runtime = host(agents)
    [question] = runtime.questions()
    if early:
        runtime.answer(question.id, True)
    run = runtime.resume(question.run_id)
    if not early:
        wait_for_event(run, "agent-started", 2)
        runtime.answer(question.id, True)
    assert run.wait(PATIENCE).status == "completed"
    assert ((tmp_path / "out").read_text(), len(data_of(run, "question-asked"))) == ("ran\n", 1)
