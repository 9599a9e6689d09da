"""An MCP client is told a linked run's total, as the command line and the page are."""

import queue

from support.agents import PATIENCE
from support.runs import dialect


def test_a_linked_run_tells_its_total_and_the_requests_cut_off(open_session, model, tmp_path, monkeypatch):
    asked, gate = queue.Queue(), model.script.gate
    monkeypatch.setattr(model.script, "gate", lambda prompt: asked.put(prompt) or gate(prompt))
    with open_session(tmp_path, "--max-tokens", "500000") as mcp:
        run_id = mcp.run(source=dialect("await agent('a'); return agent('hold linked')"), wait=False)["runId"]
        asked.get(timeout=PATIENCE)
        mcp.manage("stop", run_id)
        first = mcp.manage("wait", run_id)
        gate("hold linked").set()
        linked = mcp.manage("resume-run", run_id, wait=True)
    assert "tokensWithEarlierRuns" not in first
    assert linked["tokensWithEarlierRuns"] == first["tokens"] + linked["tokens"]
    assert first["requestsCutOff"] == linked["requestsCutOff"] == 1
