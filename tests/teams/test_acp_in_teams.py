"""An ACP agent in a team's role gets that role's tools over MCP, bound to its identity."""

from support import acp_agent, teams
from support.agents import PATIENCE
from support.model_server import MODELS
from support.runs import make_repository
from support.team_model import TeamModel, deliverable

LEAF = """
from pathlib import Path

async def play(prompt, call):
    Path("a.txt").write_text(prompt)
    await call("team_work_report", outcome="produced", artifacts=[{"path": "a.txt"}], by="lead")
"""


def test_an_acp_agent_is_a_leaf(host, serve, tmp_path, tmp_path_factory):
    sessions = tmp_path_factory.mktemp("sessions")
    (sessions / "leaf.py").write_text(LEAF)
    serve(TeamModel([deliverable("a")]))
    acp = {"outside": {"command": acp_agent.command(sessions, "load", sessions / "leaf.py")}}
    runtime = host(default_agent=None, model=MODELS["openai"], acp=acp)
    done = runtime.start_team("Make it.", leaf="outside", permissions="write", allow=["test *"]).wait(
        PATIENCE
    )
    [work] = done.team.works
    assert (done.status, work.state, work.receipt.by) == ("completed", "accepted", "work:a")
    prompt = (tmp_path / "a.txt").read_text()
    for part in ("You do one piece of work", 'Your work is "a"', "[Team state] You are work:a."):
        assert prompt.count(part) == 1
    assert runtime.capacity().used == 0


LEAD = """
async def play(prompt, call):
    if "has no work left" in prompt:
        await call("team_finish", summary="Made")
    else:
        await call("team_member_create", name="m", description="Makes")
        await call("team_mission_assign", member="m", mission_id="x", title="Make", goal="Make it")
"""
MEMBER = f"""
async def play(prompt, call):
    if "'a' is produced" in prompt:
        await call("team_exec_check", work_id="a", **{teams.check_of("a")!r})
        await call("team_work_verify", work_id="a", outcome="accepted", run_ids=["check-1"])
    else:
        works = [{teams.deliverable("a")!r}]
        await call("team_plan_submit", mission_id="x", expected_plan_revision=0, deliverables=works)
        await call("team_dispatch_authorize", plan_revision=1, work_ids=["a"])
"""


def test_acp_agents_are_a_lead_and_a_member(host, tmp_path, tmp_path_factory):
    def leaf(task):
        (task.workspace / "a.txt").write_text("good")
        task.call_tool("team_work_report", outcome="produced", artifacts=[{"path": "a.txt", "version": 1}])

    sessions, acp = tmp_path_factory.mktemp("sessions"), {}
    for name, play in ("boss", LEAD), ("hand", MEMBER):
        (sessions / f"{name}.py").write_text(play)
        acp[name] = {"command": acp_agent.command(sessions, "load", sessions / f"{name}.py")}
    runtime = host({"leaf": leaf}, acp=acp, permissions="write", allow=["grep *"])
    make_repository(tmp_path, {"old.txt": ""})
    terms = {"isolated": True, "checks": ["grep good a.txt"]}
    done = runtime.start_team("Make it.", lead="boss", member="hand", leaf="leaf", **terms).wait(3 * PATIENCE)
    assert (done.team.gate.status, (tmp_path / "a.txt").exists()) == ("passed", False)
    assert (done.status, done.result, done.team.counts) == ("completed", "Made", {"accepted": 1})
