"""A message that is sent again with the same key is delivered once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from callboard.protocol.errors import BadInput
from callboard.protocol.events import AgentMessaged
from callboard.protocol.teams.events import MessagePosted
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard
from support.runs import fan_out
from support.teams import Team


def texts(root, run, kind, field):
    facts = (record.fact for record in Reader(root).records(run.id))
    return [getattr(fact, field) for fact in facts if isinstance(fact, kind)]


def test_an_instruction_is_posted_once_whatever_became_of_the_host(host):
    team = Team.start(host)
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: team.run.instruct("live", key="a")["ok"], range(4)))
    team.runtime.close()
    runtime = host()
    run = runtime.get(team.run.id)
    for text, key in (("live", "a"), ("stored", "b"), ("stored", "b"), ("stored", "c")):
        assert run.instruct(text, key=key)["ok"]
    assert texts(runtime.root, run, MessagePosted, "text")[-3:] == ["live", "stored", "stored"]
    assert texts(runtime.root, run, MessagePosted, "text").count("live") == 1


def test_a_message_that_was_taken_is_acknowledged_again_after_its_task_has_ended(host, gate):
    runtime = host()
    run = runtime.start(source=fan_out(1))
    gate.wait_for(1)
    assert run.send("task-1", "once", key="a")
    assert run.send("task-1", "once", key="a")
    gate.open()
    run.wait(PATIENCE)
    runtime.close()
    run = host().get(run.id)
    assert (run.send("task-1", "once", key="a"), run.send("task-1", "late", key="b")) == (True, False)
    assert texts(runtime.root, run, AgentMessaged, "content") == ["once"]


def test_a_key_that_is_reused_for_another_message_is_refused(host, gate):
    run = host().start(source=fan_out(2))
    gate.wait_for(2)
    assert run.send("task-1", "one", key="a")
    for task, text, key, code in (
        ("task-1", "two", "a", "KEY_REUSED"),
        ("task-2", "one", "a", "KEY_REUSED"),
        ("task-1", "one", "", "BAD_CALL"),
    ):
        with pytest.raises(BadInput) as refused:
            run.send(task, text, key=key)
        assert refused.value.code == code


def test_the_commands_take_a_key(host, gate, tmp_path):
    team = Team.start(host)
    run = team.runtime.start(source=fan_out(1))
    gate.wait_for(1)
    assert team.run.instruct("once", key="a")["ok"]
    assert run.send("task-1", "once", key="a")
    for command in (("team", "instruct", team.run.id), ("send", run.id, "task-1")):
        assert [callboard(tmp_path, *command, text, "--key", "a").status for text in ("once", "other")] == [
            0,
            2,
        ]
    assert texts(team.runtime.root, team.run, MessagePosted, "text").count("once") == 1
    assert texts(team.runtime.root, run, AgentMessaged, "content") == ["once"]
