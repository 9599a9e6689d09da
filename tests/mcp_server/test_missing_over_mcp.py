"""An MCP client is told of an ability that a run's agents lacked."""

from support.model_server import Call
from support.runs import dialect


def test_the_result_names_the_missing_web(open_session, model, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "script", lambda request: "Hm." if request.responses else Call("WebSearch"))
    with open_session(tmp_path) as mcp:
        told = mcp.run(source=dialect("return agent('Go.')"))
    assert told["status"] == "completed"
    assert "--web (web.enabled) would allow it. Needed by 1 task" in told["warnings"][0]
