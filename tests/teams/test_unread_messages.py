"""A message to a task is read, or is shown as pending and then as undelivered."""

import threading

import pytest

from callboard.storage.reader import Reader
from callboard.storage.transcript import task_detail
from support import acp_agent
from support.agents import PATIENCE
from support.model_server import MODELS, Reply
from support.team_model import TeamModel, deliverable, latest, who
from support.teams import Team, until

NOTE = "Use British spelling."


def shown(runtime, run, task):
    detail = task_detail(Reader(runtime.root), run.id, task)
    return [each.delivery for each in detail.conversation if NOTE in each.text]


class Held:
    """Holds the first request that `holds` picks, until it is released."""

    def __init__(self, model, holds):
        self.model, self.holds = model, holds
        self.arrived, self.released = threading.Event(), threading.Event()

    def __call__(self, request):
        if self.holds(request) and not self.arrived.is_set():
            self.arrived.set()
            self.released.wait(PATIENCE)
        return self.model(request)


@pytest.mark.parametrize("control", ["send", "continue_work"])
def test_a_leaf_reads_a_message_that_crossed_with_its_receipt(serve, host, control):
    held = Held(TeamModel([deliverable("a")]), lambda each: who(each) == "work:a" and each.responses)
    server = serve(held)
    runtime = host(default_agent=None, model=MODELS["openai"], permissions="write", allow=["test *"])
    team = runtime.start_team("Make a file.")
    assert held.arrived.wait(PATIENCE)
    assert getattr(team, control)("a", NOTE)
    assert shown(runtime, team, "a") == ["pending"]
    held.released.set()
    assert team.wait(PATIENCE).team.counts == {"accepted": 1}
    [(_, results)] = [latest(each) for each in server.requests if NOTE in latest(each)[0]]
    assert "INSTRUCTION_UNREAD" in results[0][2]
    assert shown(runtime, team, "a") == [None]
    kinds = [event.type for event in team.events()]
    assert (kinds.count("work-reported"), kinds.count("attempt-reserved")) == (1, 1)


ACP_LEAF = """
import asyncio
from pathlib import Path

async def play(prompt, call):
    Path("a.txt").write_text(prompt)
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    await call("team_work_report", outcome="produced", artifacts=[{"path": "a.txt"}])
"""


def test_an_acp_leaf_reads_a_message_before_its_receipt_counts(serve, host, tmp_path, tmp_path_factory):
    sessions = tmp_path_factory.mktemp("sessions")
    (sessions / "leaf.py").write_text(ACP_LEAF)
    serve(TeamModel([deliverable("a")]))
    acp = {"outside": {"command": acp_agent.command(sessions, "load", sessions / "leaf.py")}}
    runtime = host(default_agent=None, model=MODELS["openai"], acp=acp)
    team = runtime.start_team("Make it.", leaf="outside", permissions="write", allow=["test *"])
    until((tmp_path / "a.txt").exists)
    team.continue_work("a", NOTE)
    (tmp_path / "go").touch()
    assert team.wait(PATIENCE).team.counts == {"accepted": 1}
    assert NOTE in (tmp_path / "a.txt").read_text()


def test_a_message_that_a_leaf_never_reads_is_undelivered(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a")
    assert team["a"].turn
    team.run.continue_work("a", NOTE)
    team["a"].produce()
    assert shown(team.runtime, team.run, "a") == ["pending"]
    ann.accept("a")
    assert shown(team.runtime, team.run, "a") == ["undelivered"]


def test_an_instruction_to_a_member_is_pending_until_the_team_ends(host):
    team = Team.start(host)
    team.hire()
    team.run.instruct(NOTE, to="ann")
    assert shown(team.runtime, team.run, "ann") == ["pending"]
    team.run.stop()
    team.run.wait(PATIENCE)
    assert shown(team.runtime, team.run, "ann") == ["undelivered"]


@pytest.mark.parametrize(("stops", "last"), [(False, None), (True, "undelivered")])
def test_a_message_to_a_workflow_task_is_pending_until_it_is_read(serve, host, tmp_path, stops, last):
    serve(held := Held(lambda _: Reply("Done."), lambda _: True))
    runtime = host(default_agent=None, model=MODELS["openai"])
    script = tmp_path / "one.js"
    script.write_text("export const meta = {name: 'one', description: 'One'}\nreturn agent('Write.')")
    run = runtime.start(script)
    assert held.arrived.wait(PATIENCE)
    assert run.send("task-1", NOTE)
    assert shown(runtime, run, "task-1") == ["pending"]
    if stops:
        run.stop()
        run.wait(PATIENCE)
    held.released.set()
    run.wait(PATIENCE)
    assert shown(runtime, run, "task-1") == [last]
