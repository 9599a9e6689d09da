import json
import os
import select
import sys

import pytest

from callboard.protocol.settings import Commands
from callboard.sandbox.commands.confinement import describe_confinement
from support import acp_agent, command
from support.agents import PATIENCE
from support.runs import assert_edges_pair_up, data_of, dialect, finish, result_of, wait_for_event
from support.workspaces import fifo, running

confining = pytest.mark.skipif(
    not describe_confinement(Commands())[0], reason="bubblewrap does not work here"
)


@pytest.fixture
def sessions(tmp_path_factory):
    return tmp_path_factory.mktemp("sessions")


@pytest.fixture
def outside(host, sessions):
    def make(**settings):
        return host(
            acp={"it": {"command": acp_agent.command(sessions, "resume")}}, grace_seconds=PATIENCE, **settings
        )

    return make


def task(*steps, **options):
    prompt = "\n".join(f"DO {step}" for step in steps)
    options = {"agentType": "it", "schema": {"type": "object"}, **options}
    return dialect(f"return agent({json.dumps(prompt)}, {json.dumps(options)})")


def test_the_approver_allows_and_rejects_and_the_conversation_can_be_read(outside, tmp_path):
    runtime = outside(approver=lambda question: question.arguments["path"] == "yes")
    done = finish(runtime, task("write yes", "write no"))
    assert done.result["gave"] == ["allow_once", "reject_once"]
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["yes"]
    shown = command.callboard(tmp_path, "show", done.run_id, done.outcome.results[0].task_id, "--json").json
    roles = [remark["role"] for remark in shown["conversation"]]
    assert roles == ["user", *["assistant", "tool-call", "tool-result"] * 2, "assistant"]


def test_stop_ends_the_process_and_its_children(outside, sessions, monkeypatch):
    monkeypatch.setattr("callboard.agents.acp.conversation._CANCEL_SECONDS", PATIENCE)
    ids = fifo(sessions / "ids")
    run = outside(permissions="write").start(source=task(f"hang {ids}"))
    pids = [int(pid) for pid in ids.read_text().split()]
    run.stop()
    assert run.wait(PATIENCE).status == "stopped"
    wait_for_event(run, "agent-completed")
    assert [running(pid) for pid in pids] == [False, False]
    assert (sessions / "cancelled").exists()


def test_a_resumed_run_continues_the_session(outside, sessions):
    ids = fifo(sessions / "ids")
    runtime = outside(permissions="write", handover_seconds=0)
    run_id = runtime.start(source=task(f"hang {ids}")).id
    ids.read_text()
    runtime.close()
    run = outside(permissions="write").resume(run_id)
    done = run.wait(PATIENCE)
    assert ["interrupted" in prompt for prompt in done.result["prompts"]] == [False, True]
    assert not done.warnings
    assert_edges_pair_up(run.events())


@pytest.mark.skipif(sys.platform != "linux", reason="waits with pidfd_open")
def test_the_agent_dies_with_a_killed_host(tmp_path, sessions):
    ids = fifo(sessions / "ids")
    (tmp_path / "callboard.toml").write_text(f"[acp.it]\ncommand = {json.dumps(acp_agent.command(sessions))}")
    (tmp_path / "task.js").write_text(task(f"hang {ids}"))
    with command.start(tmp_path, "run", "task.js") as host:
        try:
            handles = [os.pidfd_open(int(pid)) for pid in ids.read_text().split()]
        finally:
            host.kill()
    for handle in handles:
        assert select.select([handle], [], [], PATIENCE)[0]
        os.close(handle)


@confining
@pytest.mark.parametrize(("level", "options"), [("shell", {"readOnly": True}), ("read", {})])
def test_read_only_holds_even_if_the_agent_does_not_ask(outside, tmp_path, level, options):
    script = task("read a", "write a", "write_unasked a", **options)
    gave = result_of(outside(permissions=level), script)["gave"]
    assert gave == ["allow_once", "reject_once", "Read-only file system"]
    assert not (tmp_path / "a").exists()


def test_a_list_is_matched_as_a_command_and_a_reported_cost_is_shown(outside, tmp_path):
    lists = (["pytest", "-q"], ["pytest -q"], ["rm", "pytest"])
    steps = [*(f"run_list {json.dumps(each)}" for each in lists), "cost 0.25", "cost 0.25", "cost 0.75"]
    done = finish(outside(permissions="write", allow=["pytest *"]), task(*steps))
    assert done.result["gave"][:3] == ["allow_once", "reject_once", "reject_once"]
    assert done.cost.by_model["acp:it"].estimate == {"USD": 0.75}
    assert done.cost.token_usage is None
    assert "0.75" in command.callboard(tmp_path, "show", done.run_id).out


@pytest.mark.parametrize("early", [True, False])
def test_an_agent_that_repeats_its_call_takes_over_the_question(host, sessions, tmp_path, early):
    # With no session to continue, it is given its prompt again.
    terms = {"acp": {"it": {"command": acp_agent.command(sessions, "none")}}, "handover_seconds": 0}
    with host(**terms, attended=True) as runtime:
        wait_for_event(runtime.start(source=task("write yes")), "question-asked")
    runtime = host(**terms)
    [question] = runtime.questions()
    if early:
        runtime.answer(question.id, True)
    run = runtime.resume(question.run_id)
    if not early:
        wait_for_event(run, "agent-continued")
        runtime.answer(question.id, True)
    assert run.wait(PATIENCE).result["gave"] == ["allow_once"]
    assert (len(data_of(run, "question-asked")), (tmp_path / "yes").exists()) == (1, True)
