"""An ACP agent in a team's role gets that role's tools over MCP, bound to its identity."""

from support import acp_agent
from support.agents import PATIENCE
from support.model_server import MODELS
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
