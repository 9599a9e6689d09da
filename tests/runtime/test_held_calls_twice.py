"""A call that was approved across one restart, and began, does not run again after the next."""

import os

import pytest

from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import data_of, dialect, wait_for_event

TERMS = {"default_agent": None, "model": MODELS["openai"]}
CALL = Call("shell", {"command": "echo ran >> out; echo > began; sleep 60"})


@pytest.mark.parametrize("options", [{}, {"permissions": "shell"}])
def test_a_held_call_that_began_is_not_run_again(host, serve, tmp_path, options):
    server = serve(lambda request: "done" if request.tool_results else CALL)
    os.mkfifo(tmp_path / "began")
    with host(**TERMS, attended=True) as runtime:
        run = runtime.start(source=dialect("return agent('p')"))
        wait_for_event(run, "question-asked")
    with host(**TERMS) as runtime:
        [question] = runtime.questions()
        runtime.answer(question.id, True)
        runtime.resume(run.id, **options)
        (tmp_path / "began").read_text()
    run = host(**TERMS, approver=lambda _: True).resume(run.id, **options)
    assert run.wait(PATIENCE).result == "done"
    assert "outcome unknown" in server.requests[-1].tool_results[0]
    assert ((tmp_path / "out").read_text(), len(data_of(run, "question-asked"))) == ("ran\n", 1)
